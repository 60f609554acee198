"""Runs a real Keystone and Neutron on SQLite, with no broker and no agents.

Their API, validation and policy are real. Nothing forwards packets, and each serves one request at a time.
"""

import argparse
import importlib
import multiprocessing
import os
import shutil
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from wsgiref import simple_server

PASSWORD = "test-only"

COMMON = """
[database]
connection = sqlite:///{folder}/{name}.db
sqlite_synchronous = false
[oslo_messaging_notifications]
driver = noop
[DEFAULT]
transport_url = fake:/
"""

KEYSTONE = """
[cache]
backend = dogpile.cache.null
[identity]
password_hash_rounds = 4
[token]
expiration = 604800
[fernet_tokens]
key_repository = {folder}/fernet
[fernet_receipts]
key_repository = {folder}/fernet
"""

NEUTRON = """
host = localhost
core_plugin = ml2
service_plugins = router
api_paste_config = {prefix}/etc/neutron/api-paste.ini
state_path = {folder}
rpc_workers = 0
rpc_state_report_workers = 0
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
dhcp_agent_notification = false
enable_traditional_dhcp = false
router_auto_schedule = false
# Small, so that a few nodes already need a second page.
pagination_max_limit = 10
[oslo_concurrency]
lock_path = {folder}
[ml2]
type_drivers = local
extension_drivers = port_security
[keystone_authtoken]
www_authenticate_uri = {keystone}
auth_url = {keystone}
auth_type = password
username = admin
password = {password}
project_name = admin
user_domain_id = default
project_domain_id = default
interface = public
"""


def confine(address: str) -> None:
    """Keeps this process and its children from reaching any host but their own."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.bind", "socket.sendto"):
            host = arguments[1][0] if isinstance(arguments[1], tuple) else arguments[1]
        elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
            host = arguments[0]
        else:
            return
        if host not in (address, "127.0.0.1", "::1", "localhost"):
            raise OSError(f"the lab's cloud may not use {host!r} ({event})")

    sys.addaudithook(audit)
    # On import, Neutron finds its own address by connecting sockets to outside ones.
    netutils = importlib.import_module("oslo_utils.netutils")
    vars(netutils).update(get_my_ipv4=lambda: "127.0.0.1", get_my_ipv6=lambda: "::1")
    # The web server would ask DNS for its own name.
    vars(socket).update(getfqdn=lambda _name="": "localhost")


def fork(work: Callable[..., object], *arguments: object) -> multiprocessing.process.BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    return process


def apart(work: Callable[..., object], *arguments: object) -> None:
    """Runs a step that leaves global state behind, without importing everything again."""
    process = fork(work, *arguments)
    process.join()
    if process.exitcode != 0:
        sys.exit(f"{work.__name__}{arguments} failed")


def keystone(url: str) -> None:
    command = importlib.import_module("keystone.cmd.manage")

    def manage(line: str) -> None:
        sys.argv += ["--config-file", "keystone.conf", *line.split()]
        command.main()

    apart(manage, "db_sync")
    apart(manage, f"fernet_setup --keystone-user {os.getuid()} --keystone-group {os.getgid()}")
    apart(manage, f"bootstrap --bootstrap-password {PASSWORD} --bootstrap-region-id lab --bootstrap-public-url {url}")


def neutron() -> None:
    # The migrations do not run on SQLite, so the tables come straight from the models.
    models = importlib.import_module("neutron.db.migration.models.head")
    models.get_metadata().create_all(importlib.import_module("sqlalchemy").create_engine("sqlite:///neutron.db"))


def serve(name: str, address: str, port: int, prepare: Callable[[], None]) -> None:
    prepare()
    application = importlib.import_module(f"{name}.wsgi.api").application
    simple_server.WSGIServer.request_queue_size = 128
    simple_server.make_server(address, port, application).serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder for settings and databases")
    parser.add_argument("address")
    parser.add_argument("keystone_port", type=int)
    parser.add_argument("neutron_port", type=int)
    parser.add_argument("--throwaway", action="store_true", help="at the end of input, stop and remove the folder")
    options = parser.parse_args()
    # Both servers read the command line themselves.
    del sys.argv[1:]

    folder, url = options.folder.resolve(), f"http://{options.address}:{options.keystone_port}/v3"
    os.chdir(folder)
    os.environ.update(
        TMPDIR=str(folder),
        OS_KEYSTONE_CONFIG_DIR=str(folder),
        OS_NEUTRON_CONFIG_DIR=str(folder),
        OS_NEUTRON_CONFIG_FILES="neutron.conf",
    )
    for name, own in (("keystone", KEYSTONE), ("neutron", NEUTRON)):
        text = (COMMON + own).format(name=name, folder=folder, prefix=sys.prefix, keystone=url, password=PASSWORD)
        Path(f"{name}.conf").write_text(text)
    confine(options.address)

    servers = [
        fork(serve, "keystone", options.address, options.keystone_port, lambda: keystone(url)),
        fork(serve, "neutron", options.address, options.neutron_port, lambda: apart(neutron)),
    ]
    if options.throwaway:
        try:
            sys.stdin.read()
        finally:
            for server in servers:
                server.kill()
                server.join()
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()

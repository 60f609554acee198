#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    lab::cli::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::process::ExitCode {
    eprintln!("lab: the lab is made of Linux namespaces, so it needs Linux; run it in a Linux virtual machine");
    std::process::ExitCode::FAILURE
}

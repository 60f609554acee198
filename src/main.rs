//! The `postern` command.

/// glibc's allocator keeps what each thread once used, which adds a third to the controller's memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    postern::cli::main()
}

//! The `dotset` command.

fn main() -> std::process::ExitCode {
    dotset::run_command()
}

fn main() -> std::process::ExitCode {
    skillrein::main()
}

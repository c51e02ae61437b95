fn main() -> std::process::ExitCode {
    chronik_bench::main()
}

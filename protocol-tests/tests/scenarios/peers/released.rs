//! The `ottla` command of the first release, built from this repository's history.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const COMMIT: &str = "8622de2";

static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(cache) => PathBuf::from(cache),
        None => Path::new(&std::env::var_os("HOME").expect("HOME is not set")).join(".cache"),
    };
    let cache = cache.join("ottla");
    let binary = cache.join(format!("ottla-{COMMIT}"));
    if !binary.exists() {
        fs::create_dir_all(&cache).unwrap();
        let work = tempfile::tempdir_in(&cache).unwrap();
        // Renaming is atomic, so the cache never holds half a binary.
        fs::rename(build(work.path()), &binary).unwrap();
    }
    binary
});

/// The first call on a machine builds the command, which takes a few minutes.
pub(crate) fn released_command() -> Command {
    Command::new(&*BINARY)
}

fn build(work: &Path) -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let archive = work.join("source.tar");
    run(
        Command::new("git").current_dir(repository).args(["archive", COMMIT, "-o"]).arg(&archive),
        "the tests need a git clone with its whole history: try `git fetch --unshallow`",
    );
    run(Command::new("tar").current_dir(work).arg("-xf").arg(&archive), "cannot unpack it");

    // Other tests run meanwhile, and some of them measure time.
    let mut cargo = Command::new("nice");
    cargo.current_dir(work).env("CARGO_PROFILE_DEV_DEBUG", "0");
    cargo.args([env!("CARGO"), "build", "--locked", "--package", "ottla-cli"]);
    run(cargo.args(["--no-default-features", "--target-dir", "target"]), "cannot build it");
    work.join("target/debug/ottla")
}

fn run(command: &mut Command, advice: &str) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "no build of commit {COMMIT}; {advice}\n{stderr}");
}

#[test]
#[ignore = "builds an earlier commit: use `just test-kafka`"]
fn the_released_command_can_be_built() {
    let output = released_command().arg("--version").output().unwrap();
    assert!(output.stdout.starts_with(b"ottla "), "{output:?}");
}

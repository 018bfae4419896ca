//! Writes the fuzz targets' seeds into the directory given, a folder for each target.

use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    let corpus = PathBuf::from(std::env::args_os().nth(1).expect("usage: fuzz_seeds DIRECTORY"));
    for (index, (target, bytes)) in protocol_tests::fuzzing::seeds().into_iter().enumerate() {
        std::fs::create_dir_all(corpus.join(&target))?;
        std::fs::write(corpus.join(target).join(format!("seed-{index}")), bytes)?;
    }
    Ok(())
}

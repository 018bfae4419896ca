//! The fuzz targets, without a fuzzer.

use std::path::Path;

use protocol_tests::fuzzing::{TARGETS, run, seeds};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

#[test]
fn every_seed_is_valid_and_its_mutants_are_survived() {
    let (seeds, mut random) = (seeds(), SmallRng::seed_from_u64(1));
    assert!(TARGETS.iter().all(|target| seeds.iter().any(|(name, _)| name == target)));
    for (target, seed) in seeds {
        assert!(run(&target, &seed), "a seed of {target} is refused");
        for _ in 0..30 {
            let mut mutant = seed.clone();
            mutant[random.random_range(0..seed.len())] = random.random();
            run(&target, &mutant);
        }
    }
}

/// An input that once failed is kept as `fuzz/findings/TARGET-WHAT`.
#[test]
fn past_findings_stay_fixed() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/findings");
    let mut replayed = 0;
    for entry in findings.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        println!("{name}");
        run(name.split_once('-').unwrap().0, &std::fs::read(entry.path()).unwrap());
        replayed += 1;
    }
    assert!(replayed > 0);
}

//! A consumer without a group that keeps its position in a file, and resumes from it.
//!
//! `cargo run --example offset_store`

mod setup;

use ottla::{BoxError, FileOffsetStore};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (_cluster, client) = setup::shop().await?;
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("orders.offsets");
    let store = FileOffsetStore::open(&path)?;

    for run in 1..=3 {
        let mut consumer = client.consumer().offset_store(store.clone()).assign([("orders", 0)])?;
        for _ in 0..2 {
            let Some(message) = consumer.recv().await? else { break };
            println!("run {run} reads offset {}", message.offset());
            message.ack();
        }
        consumer.close().await?;
    }
    print!("{}", std::fs::read_to_string(path)?);
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}

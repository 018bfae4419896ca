//! A sink that writes rows and their offsets in one SQLite transaction, so that each record is
//! stored once wherever it stops. It lives here because SQLite is C.
//!
//! `just sqlite-sink`

#[path = "../../ottla/examples/setup/mod.rs"]
mod setup;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ottla::{
    Batch, BoxError, Consumer, OffsetStore, StoreContext, StoredOffset, StoredOffsets,
    TopicPartition, UserFuture,
};
use rusqlite::{Connection, OptionalExtension};
use tokio::time::{Instant, timeout_at};

/// A transaction begins once so many records have gathered, or the first has waited so long.
const ENOUGH: usize = 50;
const LONGEST_WAIT: Duration = Duration::from_millis(100);

const SCHEMA: &str = "CREATE TABLE orders (customer BLOB, number BLOB);
    CREATE TABLE offsets (topic TEXT, part INTEGER, next INTEGER, PRIMARY KEY (topic, part))";
const NEXT: &str = "SELECT next FROM offsets WHERE topic = ?1 AND part = ?2";
/// A member that has lost its partition may still be writing, so an offset only ever advances.
const ADVANCE: &str = "INSERT INTO offsets VALUES (?1, ?2, ?3 + 1)
    ON CONFLICT (topic, part) DO UPDATE SET next = ?3 + 1 WHERE next <= ?3";

#[derive(Clone)]
struct Database(Arc<Mutex<Connection>>);

impl Database {
    /// SQLite blocks, so it runs on a thread of its own.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, BoxError> {
        let connection = self.0.clone();
        Ok(tokio::task::spawn_blocking(move || work(&mut connection.lock().unwrap())).await??)
    }
}

/// There is no `save`: the offsets are written with the rows.
impl OffsetStore for Database {
    fn load<'a>(
        &'a self,
        partitions: &'a [TopicPartition],
        _: &'a StoreContext,
    ) -> UserFuture<'a, StoredOffsets> {
        let partitions = partitions.to_vec();
        Box::pin(self.with(move |db| {
            let mut found = StoredOffsets::new();
            for name in partitions {
                let next = db.query_row(NEXT, (name.topic(), name.partition()), |row| row.get(0));
                found.extend(next.optional()?.map(|next| (name, StoredOffset::new(next))));
            }
            Ok(found)
        }))
    }
}

/// A receive is cancel-safe, so the time-out loses nothing.
async fn gather(consumer: &mut Consumer) -> ottla::Result<Vec<Batch>> {
    let mut batches = Vec::from_iter(consumer.recv_batch().await?);
    let deadline = Instant::now() + LONGEST_WAIT;
    while batches.iter().map(Batch::len).sum::<usize>() < ENOUGH
        && let Ok(next) = timeout_at(deadline, consumer.recv_batch()).await
        && let Some(batch) = next?
    {
        batches.push(batch);
    }
    Ok(batches)
}

fn store(db: &mut Connection, batches: &[Batch]) -> rusqlite::Result<()> {
    let transaction = db.transaction()?;
    for batch in batches {
        let name = batch.topic_partition();
        for record in batch {
            let place = (name.topic(), name.partition(), record.offset());
            if transaction.prepare_cached(ADVANCE)?.execute(place)? == 1 {
                let mut insert =
                    transaction.prepare_cached("INSERT INTO orders VALUES (?1, ?2)")?;
                insert.execute((record.key(), record.value()))?;
            }
        }
    }
    transaction.commit()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (_cluster, client) = setup::shop().await?;
    let database = Database(Arc::new(Mutex::new(Connection::open_in_memory()?)));
    database.with(|db| db.execute_batch(SCHEMA)).await?;

    let mut rows = 0;
    // A new consumer for each transaction shows that it resumes from the database.
    while rows < setup::ORDERS as i64 {
        let builder = client.consumer().group("sink").offset_store(database.clone());
        let mut consumer = builder.subscribe(["orders"])?;
        let batches = gather(&mut consumer).await?;
        let stored = database.with(move |db| store(db, &batches).map(|()| batches)).await?;
        let received: usize = stored.iter().map(Batch::len).sum();
        stored.into_iter().for_each(Batch::ack);
        consumer.close().await?;

        let count = "SELECT count(DISTINCT number) FROM orders";
        let before = rows;
        rows = database.with(|db| db.query_row(count, [], |row| row.get(0))).await?;
        assert_eq!(rows - before, received as i64, "a stored record came again");
        println!("{rows} orders are stored");
    }
    Ok(())
}

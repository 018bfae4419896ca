//! An application works slowly, waits for records, and at last may hang. It must be told that it
//! has stalled if it hangs, and only then.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use ottla::{Consumer, ErrorKind, Event, MemberState, Order, ProcessOptions, Record};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Dice, GROUP, SECOND, Stage, Summary, TOPIC};

/// The value of a record on which the application hangs.
const POISON: &[u8] = b"hang";
const BURSTS: u64 = 3;

#[derive(Default)]
struct Application {
    finished: u64,
    has_hung: bool,
}

pub(super) async fn run(dice: &mut Dice) -> Summary {
    let stage = Stage::plain(dice).await;
    let limit = dice.millis(1000..4000);
    let builder = stage.context.client().consumer().group(GROUP).stall_timeout(limit);
    let consumer = builder.close_timeout(SECOND).revoke_timeout(SECOND).subscribe([TOPIC]).unwrap();
    let control = consumer.control();
    let application = Arc::new(Mutex::new(Application::default()));
    let hangs = !dice.one_in(3);
    let work = dice.pick(&[Duration::ZERO, limit / 10, limit * 2 / 3]);
    let style = dice.below(3);
    tracing::debug!(?limit, hangs, ?work, style);
    let user = tokio::spawn(match style {
        0 => Either::Left(receive(consumer, application.clone(), work, limit)),
        _ => {
            let options = ProcessOptions::new(dice.pick(&[1, 4, 200]));
            let options = options.order(dice.pick(&[Order::PerKey, Order::Unordered]));
            Either::Right(process(consumer, options, application.clone(), work))
        }
    });

    let producer = stage.context.client().producer().build().unwrap();
    let mut written = 0;
    for _ in 0..BURSTS {
        for _ in 0..=dice.below(6) {
            producer
                .send(Record::new(TOPIC).key(vec![dice.below(4) as u8]).value("v"))
                .await
                .unwrap();
            written += 1;
        }
        // Waiting for records is no stall, however long it takes.
        sleep(work * 7 + dice.pick(&[SECOND, 2 * limit])).await;
        let is_stalled = user.is_finished() || control.health().group == Some(MemberState::Stalled);
        assert!(
            !is_stalled,
            "alarms: Stalled, though no record took longer than {work:?} of {limit:?}"
        );
    }
    assert_eq!(application.lock().finished, written, "progress: records are left unfinished");
    if !hangs {
        return Summary::default();
    }

    for key in 0..=dice.pick(&[0, 20_u8]) {
        producer.send(Record::new(TOPIC).key(vec![key]).value(POISON)).await.unwrap();
    }
    sleep(limit * 9 / 10).await;
    assert!(application.lock().has_hung, "progress: a record has not arrived");
    let is_stalled = user.is_finished() || control.health().group == Some(MemberState::Stalled);
    assert!(!is_stalled, "alarms: Stalled before the stall timeout");
    let told = timeout(2 * limit + 3 * SECOND, user).await;
    told.expect("alarms: the application hangs, and is not told that it has stalled").unwrap();
    Summary { stalls: 1, ..Summary::default() }
}

/// Ends when it is told of a stall.
async fn receive(
    mut consumer: Consumer,
    application: Arc<Mutex<Application>>,
    work: Duration,
    limit: Duration,
) {
    loop {
        match consumer.recv_event().await.unwrap().unwrap() {
            Event::Stalled => return,
            Event::Batch(batch) => {
                for message in batch.into_messages() {
                    if message.value() != Some(POISON) {
                        sleep(work).await;
                        application.lock().finished += 1;
                    } else if !std::mem::replace(&mut application.lock().has_hung, true) {
                        sleep(2 * limit).await;
                    }
                    message.ack();
                }
            }
            _ => {}
        }
    }
}

/// Ends when it is told of a stall.
async fn process(
    consumer: Consumer,
    options: ProcessOptions,
    application: Arc<Mutex<Application>>,
    work: Duration,
) {
    let ended = consumer.process(options, move |message| {
        let application = application.clone();
        async move {
            if message.value() == Some(POISON) {
                application.lock().has_hung = true;
                std::future::pending::<()>().await;
            }
            sleep(work).await;
            application.lock().finished += 1;
            Ok::<(), ottla::BoxError>(())
        }
    });
    assert_eq!(ended.await.map_err(|error| error.kind()), Err(ErrorKind::Stalled));
}

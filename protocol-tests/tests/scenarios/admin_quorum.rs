//! The admin calls about controllers.

use std::sync::Arc;

use ottla::admin::{ConfigChange, ConfigResource};
use ottla::{Client, Dialect, ErrorKind, Properties};
use protocol_tests::kafka::{Kafka, Quorum, Release};
use protocol_tests::{Context, Harness, eventually, kafka_scenarios, within};

kafka_scenarios! {
    shared controllers_answer_while_every_broker_is_down since "3.7";
    shared a_voter_is_added_and_removed since "4.4";
}

async fn controllers_answer_while_every_broker_is_down(_: &Context) {
    let kafka = Arc::new(Kafka::start(Release::chosen(), 1, false));
    let quorum =
        Client::builder(kafka.seeds()).build().unwrap().admin().describe_quorum().await.unwrap();
    assert_eq!((quorum.leader, quorum.voters[0].id, quorum.observers[0].id), (100, 100, 1));
    for (mistake, advice) in [
        (Client::controllers(kafka.seeds()), "broker"),
        (Client::builder([kafka.controller()]), "controller"),
    ] {
        let error = within("a refusal", mistake.connect()).await.unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }

    kafka.shut_down(1);
    let properties = Properties::from_iter([("bootstrap.controllers", kafka.controller())]);
    let admin =
        Client::from_properties(&properties, Dialect::Java).unwrap().build().unwrap().admin();
    assert!(admin.describe_quorum().await.unwrap().high_watermark > quorum.high_watermark);
    assert_eq!(admin.cluster().await.unwrap().brokers[0].id, 100);
    let change = [ConfigChange::set("log.cleaner.backoff.ms", "501")];
    admin.alter_configs([(ConfigResource::AllBrokers, change)]).await.all().unwrap();
    admin.unregister_broker(1).await.unwrap();
    assert!(admin.unregister_broker(1).await.is_err());
    assert_eq!(admin.list_groups().await.unwrap_err().kind(), ErrorKind::Unsupported);
}

async fn a_voter_is_added_and_removed(_: &Context) {
    let mut quorum = Quorum::start();
    let admin = Client::controllers([&quorum.addresses[0]]).build().unwrap().admin();
    let observer =
        eventually("an observer", async || admin.describe_quorum().await.ok()?.observers.pop())
            .await;
    let (directory, listener) =
        (observer.directory_id.unwrap(), format!("CONTROLLER://{}", quorum.addresses[1]));
    admin.add_voter(2, &directory, [&listener]).await.unwrap();
    assert_eq!(admin.describe_quorum().await.unwrap().voters[1].listeners, [listener]);
    admin.remove_voter(2, &directory).await.unwrap();
    assert_eq!(admin.describe_quorum().await.unwrap().voters.len(), 1);

    let registered =
        async |count| (admin.cluster().await.unwrap().brokers.len() == count).then_some(());
    eventually("both to be registered", || registered(2)).await;
    quorum.processes.pop();
    admin.unregister_controller(2).await.unwrap();
    eventually("one to be left", || registered(1)).await;
}

//! Carries an OpenTelemetry trace from a producer to a consumer, in W3C's `traceparent` header.
//!
//! `cargo run --example trace_context`

mod setup;

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{Span, TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use ottla::{BoxError, Header, Message, Record};

struct Outgoing<'r, 'a>(&'r mut Record<'a>);

impl Injector for Outgoing<'_, '_> {
    fn set(&mut self, name: &str, value: String) {
        self.0.headers_mut().push(Header::new(name.to_owned(), value));
    }
}

struct Incoming<'a>(&'a Message);

impl Extractor for Incoming<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.header(name)?).ok()
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (cluster, client) = setup::shop().await?;
    cluster.create_topic("refunds", 1);
    let (tracer, propagator) =
        (SdkTracerProvider::default().tracer("shop"), TraceContextPropagator::new());

    let sending = Context::current_with_span(tracer.start("send refund"));
    let mut record = Record::new("refunds").value("17");
    propagator.inject_context(&sending, &mut Outgoing(&mut record));
    client.producer().build()?.send(record).await?.await?;

    let mut consumer = client.consumer().subscribe(["refunds"])?;
    let message = consumer.recv().await?.ok_or("the consumer has stopped")?;
    let handling =
        tracer.start_with_context("handle refund", &propagator.extract(&Incoming(&message)));
    assert_eq!(handling.span_context().trace_id(), sending.span().span_context().trace_id());
    println!("both spans are in trace {}", handling.span_context().trace_id());
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}

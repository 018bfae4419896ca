use std::error::Error as _;
use std::io;

use super::*;

fn chain(error: &Error) -> Vec<String> {
    let first: &(dyn std::error::Error + 'static) = error;
    std::iter::successors(Some(first), |&link| link.source()).map(ToString::to_string).collect()
}

/// An application's error, which names its source only through `source`.
#[derive(Debug)]
struct Wrapper(&'static str, BoxError);

impl fmt::Display for Wrapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Wrapper {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.1)
    }
}

#[test]
fn source_leads_through_each_cause_to_the_applications_error() {
    let disk = io::Error::new(io::ErrorKind::StorageFull, "disk full");
    let store = Error::new(ErrorKind::OffsetStore, "cannot save").caused_by(disk);
    let error = Error::new(ErrorKind::TimedOut, "late").because(store);
    assert_eq!(
        chain(&error),
        ["late: cannot save: disk full", "cannot save: disk full", "disk full"]
    );
    let root = error.source().unwrap().source().unwrap();
    assert_eq!(root.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::StorageFull);
}

#[test]
fn a_further_cause_does_not_replace_an_earlier_one() {
    let error = Error::invalid("a").because(Error::new(ErrorKind::Connection, "b")).because(None);
    assert_eq!(error.to_string(), "a: b");
    let error = error.because(Error::invalid("c"));
    assert_eq!(error.to_string(), "a: b: c");
    assert_eq!(error.last_cause().unwrap().kind(), ErrorKind::Connection);
}

#[test]
fn an_error_that_returns_through_the_application_names_each_cause_once() {
    let foreign = Wrapper("no token", io::Error::other("disk full").into());
    let inner = Error::new(ErrorKind::Authentication, "cannot log in").caused_by(foreign);
    let error = Error::new(ErrorKind::Application, "the handler failed")
        .caused_by(Wrapper("cannot forward", inner.into()));
    assert_eq!(
        error.to_string(),
        "the handler failed: cannot forward: cannot log in: no token: disk full"
    );
}

//! Finding and keeping brokers: seeds, the metadata cache, lanes of connections, coordinators.

mod bootstrap;
mod coordinator;
mod desk;
mod metadata;
mod pool;
mod refresh;
mod roster;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use ottla_wire::api::Request;
use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::{MetadataRequest, MetadataResponse};

use crate::backoff::check_duration;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Connection, Net, NetSettings};
use crate::runtime::{OwnedTask, Runtime};
use crate::types::Address;
pub(crate) use coordinator::{Coordinator, Line};
pub(crate) use desk::Desk;
pub(crate) use metadata::{Broker, Hint, Leader, MISSING_GRACE, Snapshot, Topic};
pub(crate) use pool::Lane;
use refresh::Board;
use roster::Roster;
pub(crate) use watch::Watch;

/// A broker that keeps a request this long past its wait may be gone without a word. Its users
/// then watch the metadata for a successor, rather than wait out the request timeout.
pub(crate) const SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(crate) struct ClusterSettings {
    /// Each may be a list, separated by commas.
    pub(crate) seeds: Vec<String>,
    pub(crate) metadata_max_age: Duration,
    pub(crate) auto_create_topics: bool,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            seeds: Vec::new(),
            metadata_max_age: Duration::from_secs(300),
            auto_create_topics: false,
        }
    }
}

/// The handle that producers, consumers and admin calls share. The metadata task ends with its
/// last clone.
#[derive(Clone)]
pub(crate) struct Cluster(Arc<Inner>);

struct Inner {
    roster: Arc<Roster>,
    board: Arc<Board>,
    metadata_max_age: Duration,
    _refresher: OwnedTask,
}

impl Cluster {
    pub(crate) fn start(
        settings: ClusterSettings,
        net: NetSettings,
        runtime: Runtime,
    ) -> Result<Self> {
        net.validate()?;
        check_duration("the metadata's maximum age", settings.metadata_max_age)?;
        let seeds = settings
            .seeds
            .iter()
            .flat_map(|list| list.split(|c: char| c == ',' || c.is_whitespace()));
        let seeds = seeds.filter(|seed| !seed.is_empty());
        seeds.clone().try_for_each(|seed| net.check_scheme(seed))?;
        let seeds = seeds.map(Address::parse);
        let seeds: Vec<_> = seeds.collect::<Result<_, _>>().map_err(Error::invalid)?;
        if seeds.is_empty() {
            return Err(Error::invalid("no bootstrap server was given"));
        }
        let runtime = Arc::new(runtime);
        let roster = Arc::new(Roster::new(Arc::new(Net::new(net, runtime.clone())?), seeds));
        let (board, metadata_max_age) = (Arc::new(Board::default()), settings.metadata_max_age);
        let refresher = runtime.spawn_owned(refresh::run(settings, roster.clone(), board.clone()));
        Ok(Self(Arc::new(Inner { roster, board, metadata_max_age, _refresher: refresher })))
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.net().runtime
    }

    pub(crate) fn net(&self) -> &Net {
        self.0.roster.net()
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.0.board.snapshot()
    }

    pub(crate) fn metadata_max_age(&self) -> Duration {
        self.0.metadata_max_age
    }

    /// Starts following the metadata, of no topic yet.
    pub(crate) fn watch(&self) -> Watch {
        Watch::new(self.0.board.clone())
    }

    /// The shared lane for requests that a broker answers at once.
    pub(crate) fn control(&self) -> &Lane {
        self.0.roster.control()
    }

    /// A lane of the caller's own, for requests that a broker may hold.
    pub(crate) fn lane(&self, name: &'static str) -> Lane {
        self.control().sibling(name)
    }

    /// Asks whichever broker answers first. The request may reach more than one.
    pub(crate) async fn ask_any<R: Request>(
        &self,
        build: impl Fn(i16) -> R + Sync,
    ) -> Result<R::Response> {
        let mut snapshot = self.snapshot();
        if snapshot.brokers.is_empty() {
            snapshot = self.watch().fresh().await?;
        }
        let build = &build;
        let ask = |connection: Connection| async move { connection.call(build).await };
        let answer = self.0.roster.ask(&snapshot, bootstrap::Reach::Known, ask).await;
        // The brokers may all have moved, which only a refresh through the seeds can find out.
        answer.inspect_err(|_| self.0.board.ask_for_refresh())
    }

    /// One broker's view of these topics, or of all, past the cache. It creates none.
    pub(crate) async fn describe(
        &self,
        topics: Option<Vec<MetadataRequestTopic>>,
    ) -> Result<MetadataResponse> {
        let request =
            MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let answer = self.ask_any(|_| request.clone()).await?;
        if answer.brokers.is_empty() {
            self.rotate();
            return Err(Error::new(ErrorKind::Connection, "the broker knows of no brokers yet"));
        }
        Ok(answer)
    }

    /// Makes the next [`ask_any`](Self::ask_any) start with another broker.
    pub(crate) fn rotate(&self) {
        self.0.roster.rotate();
    }
}

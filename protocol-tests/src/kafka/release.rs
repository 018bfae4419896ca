//! The Kafka releases that can be run, and fetching their jars from Maven Central into a cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// One release of Apache Kafka.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Release {
    /// Its version.
    pub version: &'static str,
    /// As `group:artifact:version`, where an empty version is the release's.
    artifacts: &'static [&'static str],
}

const WITH_TOOLS: &[&str] = &["org.apache.kafka:kafka_2.13:", "org.apache.kafka:kafka-tools:"];

const RELEASES: [Release; 4] = [
    Release::PINNED,
    Release { version: "3.9.1", artifacts: WITH_TOOLS },
    // It needs Log4j to describe its loggers, and has that only as an optional dependency.
    Release {
        version: "2.8.2",
        artifacts: &["org.apache.kafka:kafka_2.13:", "ch.qos.reload4j:reload4j:1.2.25"],
    },
    // Its own ZooKeeper cannot connect on Java 17.
    Release {
        version: "2.1.1",
        artifacts: &["org.apache.kafka:kafka_2.12:", "org.apache.zookeeper:zookeeper:3.5.9"],
    },
];

impl Release {
    /// The release that tests run on by default, and whose Java client and tools they use.
    pub const PINNED: Self = Self { version: "4.4.0", artifacts: WITH_TOOLS };

    /// The release that `KAFKA_VERSION` names, or else the pinned one.
    pub fn chosen() -> Self {
        let wanted = std::env::var("KAFKA_VERSION").ok().filter(|version| !version.is_empty());
        let Some(wanted) = wanted else { return Self::PINNED };
        let found = RELEASES.iter().find(|release| release.version == wanted);
        *found.unwrap_or_else(|| {
            panic!("KAFKA_VERSION must be one of {:?}", RELEASES.map(|release| release.version))
        })
    }

    /// Whether it is `version` or later.
    pub fn is_at_least(self, version: &str) -> bool {
        let parts = |version: &str| {
            version.split('.').map(|part| part.parse().unwrap()).collect::<Vec<u32>>()
        };
        parts(self.version) >= parts(version)
    }

    pub(super) fn uses_zookeeper(self) -> bool {
        !self.is_at_least("3")
    }

    /// The class path of its jars, which are fetched if need be.
    pub fn class_path(self) -> String {
        let home =
            || PathBuf::from(std::env::var_os("HOME").expect("HOME is not set")).join(".cache");
        let cache =
            std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("ottla");
        let jars = cache.join(format!("kafka-{}", self.version));
        if !jars.exists() {
            fs::create_dir_all(&cache).unwrap();
            let work = tempfile::tempdir_in(&cache).unwrap();
            fs::write(work.path().join("pom.xml"), self.pom()).unwrap();
            let output = Command::new("mvn")
                .args(["-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"])
                .arg("-DexcludeArtifactIds=slf4j-reload4j,slf4j-log4j12")
                .current_dir(&work)
                .output()
                .expect("cannot run Maven (`mvn`), which fetches Kafka");
            assert!(
                output.status.success(),
                "cannot fetch Kafka: {}",
                String::from_utf8_lossy(&output.stdout)
            );
            // Renaming is atomic, so the cache is never half filled. Another process may have won.
            assert!(fs::rename(work.path().join("jars"), &jars).is_ok() || jars.exists());
        }
        format!("{}/*", jars.display())
    }

    fn pom(self) -> String {
        let dependencies = self.artifacts.iter().chain(&["org.slf4j:slf4j-simple:1.7.36"]).map(|coordinates| {
            let [group, artifact, version] = coordinates.split(':').collect::<Vec<_>>()[..] else { unreachable!() };
            let version = if version.is_empty() { self.version } else { version };
            format!("<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version></dependency>")
        });
        format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>ottla</groupId><artifactId>kafka</artifactId>\
             <version>0</version><dependencies>{}</dependencies></project>",
            dependencies.collect::<String>()
        )
    }
}

//! kcat's flags.

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

use clap::{ArgAction, CommandFactory, FromArgMatches};

use crate::failure::{Failure, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Consume,
    Produce,
    Group,
    List,
    Query,
}

/// Of these, the last that is given counts.
const MODES: [&str; 5] = ["consume", "produce", "group", "list", "query"];

/// The command line of kcat 1.7, on ottla.
#[derive(clap::Parser)]
#[command(
    name = "kcat",
    version = concat!("1.7.1 (JSON, Transactions, IncrementalAssign, ottla ", env!("CARGO_PKG_VERSION"), ")"),
    args_override_self = true,
    after_help = "Examples:
  kcat -b localhost:9092 -L
  echo 17:paid | kcat -b localhost:9092 -P -t orders -K :
  kcat -b localhost:9092 -C -t orders -o -10 -e -f '%k: %s\\n'
  kcat -b localhost:9092 -C -t orders -r http://localhost:8081 -s value=avro
  kcat -b localhost:9092 -G billing orders '^refunds-.*'

Unlike `ottla produce`, it hashes keys with CRC32. Unlike in `ottla consume`, -o overrides a group's commits."
)]
pub(super) struct Args {
    /// Consume; the default if standard input is a terminal
    #[arg(short = 'C', overrides_with_all = MODES)]
    consume: bool,
    /// Produce; the default otherwise
    #[arg(short = 'P', overrides_with_all = MODES)]
    produce: bool,
    /// Consume the topics that follow the flags, in this group
    #[arg(short = 'G', overrides_with_all = MODES)]
    pub(super) group: Option<String>,
    /// List the metadata
    #[arg(short = 'L', overrides_with_all = MODES)]
    list: bool,
    /// Find the offset for each -t TOPIC:PARTITION:MILLIS
    #[arg(short = 'Q', overrides_with_all = MODES)]
    query: bool,

    /// The bootstrap servers
    #[arg(short, value_name = "HOST:PORT,…")]
    pub(super) brokers: Option<String>,
    /// The topic
    #[arg(short, value_name = "TOPIC")]
    pub(super) topics: Vec<String>,
    /// The partition, or -1 for any
    #[arg(short, allow_hyphen_values = true, default_value_t = -1)]
    partition: i32,
    /// What ends a record, with \n, \r, \t and \xNN
    #[arg(short = 'D', allow_hyphen_values = true, default_value = r"\n")]
    pub(super) delimiter: OsString,
    /// What ends a key
    #[arg(short = 'K', allow_hyphen_values = true)]
    pub(super) key_delimiter: Option<OsString>,
    /// Stop after this many records
    #[arg(short, allow_hyphen_values = true, default_value_t = 0)]
    count: i64,
    /// The seconds to wait for metadata
    #[arg(short = 'm', default_value_t = 5)]
    timeout: u64,
    /// A file of NAME=VALUE lines, or `none`. The default is $KCAT_CONFIG, or ~/.config/kcat.conf
    #[arg(short = 'F', value_name = "FILE", allow_hyphen_values = true)]
    files: Vec<String>,
    /// A setting of librdkafka's, or `list` or `dump`
    #[arg(short = 'X', value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Log in detail, whatever the contexts
    #[arg(short, value_name = "CONTEXTS")]
    pub(super) debug: Option<String>,
    /// Print no notes
    #[arg(short)]
    pub(super) quiet: bool,
    /// Log more
    #[arg(short, action = ArgAction::Count)]
    pub(super) verbose: u8,
    /// Go on while the brokers are down, and past a record that does not decode
    #[arg(short = 'E')]
    pub(super) survives_errors: bool,
    /// Produce an empty key or value as null; print a null or empty one as NULL
    #[arg(short = 'Z')]
    pub(super) nulls: bool,
    /// Print JSON
    #[arg(short = 'J')]
    pub(super) json: bool,

    /// gzip, snappy, lz4 or zstd
    #[arg(short = 'z', help_heading = "Producing")]
    codec: Vec<String>,
    /// The key of each record that has none of its own
    #[arg(short, allow_hyphen_values = true, help_heading = "Producing")]
    pub(super) key: Option<OsString>,
    /// A header; without `=`, its value is null
    #[arg(short = 'H', value_name = "NAME=VALUE", help_heading = "Producing")]
    pub(super) headers: Vec<OsString>,
    /// Split the one file into records, in place of making one record of each file
    #[arg(short = 'l', help_heading = "Producing")]
    pub(super) splits_file: bool,
    /// Also print what is produced
    #[arg(short = 'T', help_heading = "Producing")]
    pub(super) tee: bool,

    /// beginning, end, stored, an offset, -N, s@MILLIS to start at, or e@MILLIS to stop before
    #[arg(short, value_name = "OFFSET", allow_hyphen_values = true, help_heading = "Consuming")]
    pub(super) offsets: Vec<String>,
    /// Stop at the end of every partition
    #[arg(short, help_heading = "Consuming")]
    pub(super) exits: bool,
    /// %t topic, %p partition, %o offset, %k key, %s value, %K and %S their lengths, %R that in binary, %T timestamp, %h headers
    #[arg(short, allow_hyphen_values = true, help_heading = "Consuming")]
    pub(super) format: Option<OsString>,
    /// Unpack `key=PACK`, `value=PACK` or both: < and > for the byte order, b B h H i I q Q for integers, c, s, and $ for the end. PACK may also be `avro`, with -r
    #[arg(short = 's', value_name = "PACK", help_heading = "Consuming")]
    pub(super) packs: Vec<String>,
    /// The Schema Registry for -s avro
    #[arg(short, value_name = "URL", help_heading = "Consuming")]
    pub(super) registry: Option<String>,
    /// Write each record out at once
    #[arg(short, help_heading = "Consuming")]
    pub(super) unbuffered: bool,
    /// It has no effect, as in kcat
    #[arg(short = 'O', help_heading = "Consuming")]
    _prints_offsets: bool,

    /// Files to produce, or with -G topics and ^patterns
    pub(super) operands: Vec<String>,
    /// Each -F, -X and -z with its flag, in the order given, since the later wins.
    #[arg(skip)]
    pub(super) sources: Vec<(char, String)>,
}

impl Args {
    /// It ends the process for `-h` and `-V`.
    pub(super) fn read(arguments: &[OsString]) -> Result<Self> {
        let usage = |error: clap::Error| match error.use_stderr() {
            true => Failure::Usage(
                error
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
                    .to_owned(),
            ),
            false => error.exit(),
        };
        let matches =
            Self::command().no_binary_name(true).try_get_matches_from(arguments).map_err(usage)?;
        let mut args = Self::from_arg_matches(&matches).map_err(usage)?;
        let mut sources = Vec::new();
        for (flag, id, values) in [
            ('F', "files", &args.files),
            ('X', "settings", &args.settings),
            ('z', "codec", &args.codec),
        ] {
            sources.extend(
                matches
                    .indices_of(id)
                    .into_iter()
                    .flatten()
                    .zip(values)
                    .map(|(at, value)| (at, flag, value.clone())),
            );
        }
        sources.sort_unstable_by_key(|(at, ..)| *at);
        args.sources = sources.into_iter().map(|(_, flag, value)| (flag, value)).collect();
        Ok(args)
    }

    pub(super) fn mode(&self) -> Option<Mode> {
        let modes = [
            (self.consume, Mode::Consume),
            (self.produce, Mode::Produce),
            (self.group.is_some(), Mode::Group),
            (self.list, Mode::List),
            (self.query, Mode::Query),
        ];
        modes.into_iter().find_map(|(is_chosen, mode)| is_chosen.then_some(mode))
    }

    pub(super) fn check(&self, mode: Mode) -> Result<()> {
        let mistake = match mode {
            _ if self.registry.is_some()
                && !self.packs.iter().any(|pack| pack.ends_with("avro")) =>
            {
                "-r needs -s avro, -s key=avro or -s value=avro"
            }
            Mode::Consume | Mode::Produce | Mode::Query if self.topics.is_empty() => {
                "-t is missing"
            }
            Mode::Group if self.operands.is_empty() => "-G needs topics after the flags",
            Mode::Consume | Mode::List | Mode::Query if !self.operands.is_empty() => {
                "only -P takes files, and only -G topics, after the flags"
            }
            Mode::Produce | Mode::List | Mode::Query if !self.packs.is_empty() => {
                "-s is only for consuming"
            }
            _ if self.splits_file && self.operands.len() > 1 => "-l takes one file",
            _ => return Ok(()),
        };
        Err(Failure::Usage(mistake.into()))
    }

    pub(super) fn topic(&self) -> Option<&str> {
        self.topics.last().map(String::as_str)
    }

    pub(super) fn partition(&self) -> Option<i32> {
        Some(self.partition).filter(|partition| *partition != -1)
    }

    /// How many records to stop after.
    pub(super) fn limit(&self) -> u64 {
        if self.count > 0 { self.count as u64 } else { u64::MAX }
    }

    pub(super) fn note(&self, text: impl Display) {
        if !self.quiet {
            eprintln!("% {text}");
        }
    }

    /// Gives `work` the time of `-m`.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = || {
            Failure::Failed(format!(
                "the brokers have not answered within {} s, which -m can raise",
                self.timeout
            ))
        };
        tokio::time::timeout(Duration::from_secs(self.timeout), work).await.map_err(|_| late())?
    }
}

//! `ottla kcat`: the command line of kcat 1.7. Output, records and exit status are kcat's. Notes and
//! errors go to standard error, in ottla's words.

mod args;
mod consume;
mod escapes;
mod inspect;
mod produce;
mod settings;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use args::{Args, Mode};
use ottla::{Client, Dialect, Properties};

use crate::failure::{Failure, Result};
use crate::terminal::escaped;
use crate::{runtime, table};

/// kcat's arguments, if the program was called by its name or with that as the first argument.
pub(crate) fn arguments(all: &[OsString]) -> Option<&[OsString]> {
    let is_its_name = |word: &OsString| {
        Path::new(word).file_stem().is_some_and(|name| name == "kcat" || name == "kafkacat")
    };
    match all {
        [_, first, rest @ ..] if first == "kcat" || first == "kafkacat" => Some(rest),
        [program, rest @ ..] if is_its_name(program) => Some(rest),
        _ => None,
    }
}

pub(crate) fn main(arguments: &[OsString]) -> ExitCode {
    let outcome = Args::read(arguments).and_then(|args| {
        let level = match args.verbose {
            _ if args.debug.is_some() => "ottla=debug",
            _ if args.quiet => "off",
            0 => "ottla::properties=warn",
            _ => "ottla=info",
        };
        runtime::run(level, run(args))
    });
    match outcome {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(Failure::Usage(why) | Failure::Failed(why)) => {
            eprintln!("% ERROR: {}", escaped(&why));
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    let given = settings::gather(&args)?;
    if let Some(listing) = settings::listing(&args, &given) {
        return table::say(listing);
    }
    let mode = args.mode().unwrap_or_else(|| {
        let mode = if std::io::stdin().is_terminal() { Mode::Consume } else { Mode::Produce };
        args.note(format_args!("Choosing {mode:?} mode; -P or -C overrides that"));
        mode
    });
    args.check(mode)?;
    let properties = settings::with_defaults(&args, mode, given)?;
    let client = connect(&args, &properties).await?;
    match mode {
        Mode::Produce => produce::run(&args, &client, &properties).await,
        Mode::Consume | Mode::Group => consume::run(&args, &client, &properties).await,
        Mode::List => args.in_time(inspect::list(&args, &client)).await,
        Mode::Query => args.in_time(inspect::query(&args, &client)).await,
    }
}

/// With `-E`, a cluster that is down is waited for.
async fn connect(args: &Args, properties: &Properties) -> Result<Client> {
    let builder = Client::from_properties(properties, Dialect::Librdkafka)?;
    if args.survives_errors {
        return Ok(builder.build()?);
    }
    args.in_time(async { Ok(builder.connect().await?) }).await
}

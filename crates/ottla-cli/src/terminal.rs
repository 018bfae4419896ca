//! What differs when a person is watching: control characters, and progress.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that is over sooner shows no progress.
const QUIET_FOR: Duration = Duration::from_millis(500);

/// Writes text that came from the cluster, with nothing in it that could steer a terminal. Tabs
/// and line feeds pass only if `keeps_layout`.
pub(crate) fn write_escaped(
    out: &mut impl Write,
    bytes: &[u8],
    keeps_layout: bool,
) -> io::Result<()> {
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\t' | '\n' if keeps_layout => write!(out, "{c}")?,
                _ if steers(c) => write!(out, "{}", c.escape_default())?,
                _ => write!(out, "{c}")?,
            }
        }
        chunk.invalid().iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))?;
    }
    Ok(())
}

/// Whether a terminal takes it for a command. The last two ranges reverse the direction of what follows.
pub(crate) fn steers(c: char) -> bool {
    matches!(c, '\0'..' ' | '\x7f'..'\u{a0}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn escaped(text: &str) -> String {
    let mut out = Vec::new();
    let _ = write_escaped(&mut out, text.as_bytes(), false);
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(unix)]
pub(crate) fn is_a_file(stream: impl std::os::fd::AsFd) -> bool {
    let file = stream.as_fd().try_clone_to_owned().map(std::fs::File::from);
    file.and_then(|file| file.metadata()).is_ok_and(|metadata| metadata.is_file())
}

#[cfg(not(unix))]
pub(crate) fn is_a_file(_: impl IsTerminal) -> bool {
    false
}

/// Records pass through a pipe of the usual 64 KiB with four times as many switches between processes.
/// It does nothing to any other kind of stream, or beyond the system's limit.
#[cfg(target_os = "linux")]
pub(crate) fn widen_pipe(stream: impl std::os::fd::AsFd) {
    const WIDE: usize = 256 << 10;
    if rustix::pipe::fcntl_getpipe_size(&stream).is_ok_and(|size| size < WIDE) {
        let _ = rustix::pipe::fcntl_setpipe_size(&stream, WIDE);
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn widen_pipe(_: impl IsTerminal) {}

/// A count of records on standard error, if that is a terminal. It vanishes when dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// Unless `is_wanted`, it shows nothing.
    pub(crate) fn new(total: Option<u64>, is_wanted: bool) -> Self {
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        if is_wanted && io::stderr().is_terminal() {
            let template = match total {
                Some(_) => "{wide_bar} {human_pos}/{human_len} records, {eta} left",
                None => "{spinner} {human_pos} records in {elapsed}",
            };
            ProgressStyle::with_template(template)
                .into_iter()
                .for_each(|style| bar.set_style(style));
            let late = bar.downgrade();
            std::thread::spawn(move || {
                std::thread::sleep(QUIET_FOR);
                if let Some(bar) = late.upgrade() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    bar.enable_steady_tick(Duration::from_millis(100));
                }
            });
        }
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub(crate) fn set(&self, records: u64) {
        self.0.set_position(records);
    }
}

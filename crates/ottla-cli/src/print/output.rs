//! Standard output for a consumer. A record is acknowledged only once it has left this process, so
//! a group never commits past what was written out.

use std::io::{self, BufWriter, StdoutLock, Write};

use ottla::{Batch, Control, Receipt, RecordRef, TopicPartition};

use super::printer::Printer;
use crate::failure::Result;
use crate::terminal::{Progress, escaped};

/// While input never pauses, output is still flushed and acknowledged after this many records.
const FLUSH_EVERY: u64 = 10_000;

pub(crate) struct Output {
    printer: Printer,
    out: BufWriter<StdoutLock<'static>>,
    control: Control,
    progress: Progress,
    unflushed: Receipt,
    printed: u64,
    flushed: u64,
    limit: u64,
}

impl Output {
    /// It is full after `limit` records.
    pub(crate) fn new(printer: Printer, control: Control, limit: u64, progress: Progress) -> Self {
        Self {
            printer,
            out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
            control,
            progress,
            unflushed: Receipt::default(),
            printed: 0,
            flushed: 0,
            limit,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.printed >= self.limit
    }

    /// Prints one record of a batch. If that fills the output, or the record does not decode, what
    /// has been printed is acknowledged, and the rest of the batch is to be dropped.
    #[inline]
    pub(crate) fn print(
        &mut self,
        partition: &TopicPartition,
        record: RecordRef<'_>,
    ) -> Result<()> {
        match self.printer.print(&mut self.out, partition, record) {
            Ok(()) => {}
            Err(error)
                if self.printer.skips_bad_records && error.kind() == io::ErrorKind::InvalidData =>
            {
                eprintln!("% ERROR: {}", escaped(&error.to_string()));
            }
            Err(error) => {
                // If it is the output that failed, the earlier records may not have left either.
                if error.raw_os_error().is_none() {
                    self.ack_before(partition, record.offset())?;
                }
                return Err(error.into());
            }
        }
        self.printed += 1;
        if self.is_full() { self.ack_before(partition, record.offset() + 1) } else { Ok(()) }
    }

    /// Takes a batch that has been printed to its end, to acknowledge it at the next flush.
    pub(crate) fn finish(&mut self, batch: Batch) -> Result<()> {
        self.unflushed.merge(batch.into_receipt());
        if self.printed - self.flushed >= FLUSH_EVERY { self.flush() } else { Ok(()) }
    }

    /// Flushes, and acknowledges the part of the current batch that is before `offset`.
    pub(crate) fn ack_before(&mut self, partition: &TopicPartition, offset: i64) -> Result<()> {
        self.flush()?;
        // If the partition has just gone, there is nothing to acknowledge to.
        let _ = self.control.ack_through(partition, offset - 1);
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.out.flush()?;
        std::mem::take(&mut self.unflushed).ack();
        self.flushed = self.printed;
        self.progress.set(self.printed);
        Ok(())
    }
}

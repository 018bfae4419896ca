use ottla_wire::WireError;
use ottla_wire::batch::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

type Field = Option<Vec<u8>>;
type Plain = (i64, Field, Field, Vec<(Vec<u8>, Field)>);

fn records() -> impl Strategy<Value = Vec<Plain>> {
    let field = || option::of(prop_oneof![Just(vec![]), vec(any::<u8>(), 0..150)]);
    vec((any::<i64>(), field(), field(), vec((vec(0..2u8, 0..2), field()), 0..4)), 0..6)
}

fn write(records: &[Plain]) -> (BatchHeader, Vec<u8>) {
    let (mut writer, mut body) = (BatchWriter::default(), Vec::new());
    for (timestamp, key, value, headers) in records {
        let headers = headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        let record = NewRecord::new(*timestamp, key.as_deref(), value.as_deref(), headers);
        let before = body.len();
        writer.append(&mut body, &record);
        assert!(body.len() - before <= record.max_len());
    }
    (writer.header(Attributes::default()), body)
}

fn join((header, body): &(BatchHeader, Vec<u8>)) -> Vec<u8> {
    [&header.encode(body)[..], body].concat()
}

fn read(mut log: &[u8]) -> Result<Vec<Plain>, WireError> {
    let mut records = Vec::new();
    while let Some(batch) = RawBatch::split_off(&mut log)? {
        batch.verify()?;
        let (body, own) = (batch.body(), |field: Option<&[u8]>| field.map(<[u8]>::to_vec));
        RecordLayout::validate(&batch.header, body)?;
        records.extend(RecordLayout::all(body).map(|record| {
            let headers = record.headers(body).map(|(name, value)| (name.to_vec(), own(value)));
            let timestamp = batch.header.timestamp(record.timestamp_delta);
            (timestamp, own(record.key(body)), own(record.value(body)), headers.collect())
        }));
    }
    Ok(records)
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn records_come_back_as_they_were_written(records in records()) {
        prop_assert_eq!(read(&join(&write(&records))).unwrap(), records);
    }

    #[test]
    fn a_cut_off_last_batch_is_left_out(first in records(), second in records(), cut: prop::sample::Index) {
        let tail = join(&write(&second));
        let log = [&join(&write(&first))[..], &tail[..cut.index(tail.len())]].concat();
        prop_assert_eq!(read(&log).unwrap(), first);
    }

    #[test]
    fn damage_behind_a_correct_checksum_is_refused_or_read_whole(
        records in records(), at: prop::sample::Index, byte: u8,
    ) {
        let (header, mut body) = write(&records);
        body.insert(at.index(body.len() + 1), byte);
        body.remove(at.index(body.len() * 7) % body.len());
        if let Ok(read) = read(&join(&(header, body))) {
            prop_assert_eq!(read.len(), records.len());
        }
    }
}

fn two() -> (BatchHeader, Vec<u8>) {
    write(&[(5, None, None, vec![]), (9, None, None, vec![])])
}

#[test]
fn the_brokers_timestamp_stands_for_every_record() {
    let (header, body) = two();
    let attributes = Attributes(Attributes::LOG_APPEND_TIME);
    let log = join(&(BatchHeader { attributes, max_timestamp: 77, ..header }, body));
    assert_eq!(read(&log).unwrap().iter().map(|record| record.0).collect::<Vec<_>>(), [77, 77]);
}

#[test]
fn a_compacted_batch_still_ends_at_its_last_offset() {
    let header = BatchHeader { base_offset: 10, last_offset_delta: 7, count: 0, ..two().0 };
    let log = join(&(header, Vec::new()));
    assert_eq!(read(&log), Ok(vec![]));
    assert_eq!(RawBatch::split_off(&mut &log[..]).unwrap().unwrap().header.next_offset(), 18);
}

#[test]
fn a_wrong_record_count_is_refused() {
    for count in [1, 3, i32::MAX, -1] {
        let (header, body) = two();
        let result = read(&join(&(BatchHeader { count, ..header }, body)));
        assert!(matches!(result, Err(WireError::Malformed(_))), "{count}: {result:?}");
    }
}

#[test]
fn a_flipped_bit_fails_the_checksum() {
    let mut log = join(&two());
    log[30] ^= 1;
    assert!(matches!(read(&log), Err(WireError::Checksum { .. })));
}

#[test]
fn old_message_formats_are_named() {
    for magic in [0, 1] {
        let mut log = [0; 26];
        (log[11], log[16]) = (14, magic);
        let error = read(&log).unwrap_err().to_string();
        assert!(error.contains(&format!("message format v{magic}")), "{error}");
    }
}

#[test]
fn abort_markers_are_told_from_commit_markers() {
    let marker = |kind| write(&[(0, Some(vec![0, 0, 0, kind]), Some(vec![0; 6]), vec![])]).1;
    assert!(is_abort_marker(&marker(0)));
    assert!(!is_abort_marker(&marker(1)));
    assert!(!is_abort_marker(&[]));
}

//! Every setting that ottla applies. These tables drive both the parser and docs/configuration.md.

mod client;
mod consumer;
mod oauth;
mod producer;
mod row;
mod sasl;
mod tls;

pub(super) use row::Row;

/// Each table, with its heading in the manual.
pub(super) const TABLES: &[(&str, &[Row])] = &[
    ("Client", client::TABLE),
    ("Producer", producer::TABLE),
    ("Consumer", consumer::TABLE),
    ("TLS", tls::TABLE),
    ("SASL", sasl::TABLE),
    ("OAuth", oauth::TABLE),
];

pub(super) fn rows() -> impl Iterator<Item = &'static Row> {
    TABLES.iter().flat_map(|(_, rows)| *rows)
}

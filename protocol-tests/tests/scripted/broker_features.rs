//! Quotas, compaction, retention and rejections, as a broker carries them out.

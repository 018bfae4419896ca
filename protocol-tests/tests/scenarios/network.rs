//! Slow links, silent brokers, and the requests that a client may spend on them.

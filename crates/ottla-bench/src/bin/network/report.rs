//! The table: each figure beside its yardstick, their ratio, and whether that meets its target.

use ottla_bench::runner::print_table;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Row {
    pub case: String,
    pub measure: &'static str,
    pub ottla: f64,
    /// librdkafka's figure, unless the case names another.
    pub yardstick: f64,
    pub target: Target,
    /// What went wrong with the work. It misses the target whatever the ratio is.
    pub fault: Option<String>,
    pub note: String,
}

impl Row {
    pub fn is_met(&self) -> bool {
        let is_within = match self.target {
            Target::AtLeast(share) => self.ottla >= share * self.yardstick,
            Target::AtMost(share) => self.ottla <= share * self.yardstick,
        };
        is_within && self.fault.is_none()
    }

    pub fn cells(&self) -> Vec<String> {
        let figure = |value: f64| match value.fract() == 0.0 {
            true => format!("{value}"),
            false => format!("{value:.1}"),
        };
        let ratio = self.ottla / self.yardstick;
        let ratio = if ratio.is_finite() { format!("{ratio:.2}") } else { "–".to_owned() };
        let target = match self.target {
            Target::AtLeast(share) => format!("≥ {share}"),
            Target::AtMost(share) => format!("≤ {share}"),
        };
        let verdict = if self.is_met() { "met" } else { "MISSED" };
        let label = format!("{}: {}", self.case, self.measure);
        vec![label, figure(self.ottla), figure(self.yardstick), ratio, target, verdict.to_owned()]
    }
}

pub fn print(rows: &[Row]) {
    let heads = ["ottla", "librdkafka", "Ratio", "Target", ""];
    let (_, version) = rdkafka::util::get_rdkafka_version();
    let title = format!("ottla beside librdkafka {version}");
    print_table(&title, &heads, &Vec::from_iter(rows.iter().map(Row::cells)));
    println!();
    for row in rows {
        if let Some(fault) = &row.fault {
            println!("- {}: FAILED: {fault}", row.case);
        }
        if !row.note.is_empty() {
            println!("- {}: {}", row.case, row.note);
        }
    }
    println!(
        "\nBoth are on default settings, but for `client.id`, which names the link; reading from \
         the earliest offset; and `group.protocol` where a case names one. By default only ottla \
         is idempotent and uses KIP-848.\n{} of {} targets met.",
        rows.iter().filter(|row| row.is_met()).count(),
        rows.len()
    );
}

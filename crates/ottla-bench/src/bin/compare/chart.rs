//! Two bar charts side by side, as SVG.

use std::path::Path;

const PANEL: usize = 400;
const ROW: usize = 24;
const LONGEST_BAR: f64 = 230.0;

pub fn draw(path: &Path, panels: [(&str, Vec<(&str, f64)>); 2]) {
    let height = 50 + ROW * panels.iter().map(|(_, bars)| bars.len()).max().unwrap_or(0);
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{height}" font-family="sans-serif" font-size="13">"#,
            2 * PANEL
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    for ((title, mut bars), left) in panels.into_iter().zip([0, PANEL]) {
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        let most = bars.last().map_or(1.0, |bar| bar.1);
        svg.push(format!(
            r#"<text x="{}" y="22" font-weight="bold">{title}: CPU for each record, in ns</text>"#,
            left + 15
        ));
        for ((client, value), top) in bars.into_iter().zip((38..).step_by(ROW)) {
            let (start, width, line) = (left + 105, value / most * LONGEST_BAR, top + 13);
            let colour = if client == "ottla" { "#1a7f64" } else { "#a8b0b8" };
            svg.push(format!(
                r#"<text x="{}" y="{line}" text-anchor="end">{client}</text>"#,
                start - 8
            ));
            svg.push(format!(
                r#"<rect x="{start}" y="{top}" width="{width:.1}" height="17" fill="{colour}"/>"#
            ));
            svg.push(format!(
                r#"<text x="{:.0}" y="{line}">{value:.0}</text>"#,
                start as f64 + width + 6.0
            ));
        }
    }
    std::fs::write(path, svg.join("\n") + "\n</svg>\n").unwrap();
}

//! Figures as a Markdown table, and as JSON.

use serde_json::json;

use crate::figure::{Figure, Series};

pub fn table(figures: &[Figure]) -> String {
    let heading = ["Figure", "Measured", "Baseline", "Ratio", "Target", "Beside"].map(String::from);
    let mut rows: Vec<[String; 6]> = [heading].into_iter().chain(figures.iter().map(cells)).collect();
    let widths: [usize; 6] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |row: &[String; 6]| {
        row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>() + "|"
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn cells(figure: &Figure) -> [String; 6] {
    let show = |series: &Series| format!("{} {} {}", series.name, three_digits(series.median()), figure.unit);
    let verdict = |(limit, holds)| format!("{limit}: {}", if holds { "met" } else { "MISSED" });
    [
        figure.name.clone(),
        show(&figure.series[0]),
        figure.series.get(1).map(show).unwrap_or_default(),
        figure.ratio().map(three_digits).unwrap_or_default(),
        figure.limit.zip(figure.holds()).map(verdict).unwrap_or_default(),
        figure.series.iter().skip(2).map(show).collect::<Vec<_>>().join(", "),
    ]
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

pub fn json(figures: &[Figure]) -> String {
    let series = |it: &Series| json!({"name": it.name, "median": it.median(), "samples": it.samples});
    let figure = |it: &Figure| {
        let series: Vec<_> = it.series.iter().map(series).collect();
        json!({"name": it.name, "unit": it.unit, "ratio": it.ratio(), "limit": it.limit, "met": it.holds(), "series": series})
    };
    format!("{:#}", json!(figures.iter().map(figure).collect::<Vec<_>>()))
}

//! The report as one self-contained page, which draws itself from the JSON.

use super::Report;

pub fn page(report: &Report) -> String {
    // In JSON a `<` occurs only in strings, and without one no name can end the script element.
    let data = report.to_json().replace('<', "\\u003c");
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/style.css"),
        script = include_str!("page/script.js"),
        data = data,
    )
}

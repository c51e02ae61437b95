//! Pages. Each is one file with no script, which asks for nothing from anywhere.

mod axis;
mod breakdown;
mod chart;
mod comparison;
mod figures;
mod health;
mod heat_map;
mod many;
mod markers;
mod run;
mod sweep;
mod timelines;

use chronik_results::{Record, Warning};
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use comparison::comparison_page;
pub use sweep::sweep_page;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// The worst is the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tone {
    Good,
    Doubt,
    Bad,
}

/// What a page says first.
struct Finding {
    tone: Tone,
    headline: String,
    detail: String,
}

fn page(title: &str, finding: &Finding, warnings: &[Warning], body: &Markup) -> String {
    page_with_lead(title, &html! {}, finding, warnings, body)
}

/// `lead` comes before all else.
fn page_with_lead(title: &str, lead: &Markup, finding: &Finding, warnings: &[Warning], body: &Markup) -> String {
    // A sign beside each colour, for those who cannot tell them apart.
    let (class, sign) = match finding.tone {
        Tone::Good => ("good", "✓"),
        Tone::Doubt => ("doubt", "?"),
        Tone::Bad => ("bad", "✗"),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) " - chronik-bench" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { main {
                h1 { (title) }
                (lead)
                p #verdict class=(class) { strong { (sign) " " (finding.headline) } " " (finding.detail) }
                @if !warnings.is_empty() {
                    ul #warnings { @for warning in warnings { li { code { (warning.code) } " " (warning.message) } } }
                }
                (body)
            } }
        }
    };
    page.into_string() + "\n"
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Markup {
    html! {
        div .scroll { table {
            thead { tr { @for heading in headings { th { (heading) } } } }
            tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
        } }
    }
}

/// The page of one run, or of many. `warnings` are about reading them.
pub fn report_page(records: &[Record], warnings: &[Warning]) -> String {
    match records {
        [record] => run::run_page(record, warnings),
        _ => many::many_page(records, warnings),
    }
}

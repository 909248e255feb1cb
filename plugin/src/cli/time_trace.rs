//! `--time-trace`: the link's phases and its workers' jobs in Chrome's trace event format, which
//! <https://ui.perfetto.dev> shows. The linker has the first row, and each worker one more.

use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt as _};
use tracing_subscriber::registry::{LookupSpan, Registry};

#[derive(Clone)]
pub struct TimeTrace {
    start: Instant,
    /// Each with its row.
    events: Arc<Mutex<Vec<(u64, Value)>>>,
}

struct OpenSpan {
    start: Instant,
    name: String,
    row: u64,
}

impl TimeTrace {
    /// `None` if `--time` is already listening.
    pub fn start() -> Option<Self> {
        let trace = Self { start: Instant::now(), events: Arc::default() };
        tracing::subscriber::set_global_default(Registry::default().with(trace.clone())).ok().map(|()| trace)
    }

    pub fn to_json(&self) -> String {
        let events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        let rows: BTreeSet<_> = events.iter().map(|(row, _)| *row).collect();
        let names = rows.into_iter().map(|row| {
            let name = if row == 0 { "wild-amdgpu".into() } else { format!("worker {row}") };
            json!({ "ph": "M", "pid": 1, "tid": row, "name": "thread_name", "args": { "name": name } })
        });
        json!({ "traceEvents": names.chain(events.iter().map(|(_, event)| event.clone())).collect::<Vec<_>>() })
            .to_string()
    }
}

impl Visit for OpenSpan {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "worker" {
            self.row = value;
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "step" => self.name = value.into(),
            "subject" => self.name += &format!(" {value}"),
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TimeTrace {
    fn enabled(&self, metadata: &tracing::Metadata, _: Context<S>) -> bool {
        metadata.is_span() && (*metadata.level() <= tracing::Level::INFO || metadata.name() == "job")
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let mut open = OpenSpan { start: Instant::now(), name: attributes.metadata().name().into(), row: 0 };
        attributes.record(&mut open);
        context.span(id).into_iter().zip([open]).for_each(|(span, open)| span.extensions_mut().insert(open));
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        if let Some(OpenSpan { start, name, row }) =
            context.span(&id).and_then(|span| span.extensions_mut().remove())
        {
            let (offset, duration) =
                ((start - self.start).as_micros() as u64, start.elapsed().as_micros() as u64);
            let event =
                json!({ "ph": "X", "pid": 1, "tid": row, "name": name, "ts": offset, "dur": duration });
            self.events.lock().unwrap_or_else(PoisonError::into_inner).push((row, event));
        }
    }
}

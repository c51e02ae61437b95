//! What to send and when, and what became of it. Nothing here knows a client.

mod backlog;
mod collector;
mod departures;
mod in_flight;
mod integrity;
mod intervals;
mod keys;
mod pacer;
mod payload;
mod placements;
mod ranges;
mod receipts;
mod recorder;
mod stamp;
mod timeline;
mod trace;

pub(crate) use backlog::{Backlog, Gate};
pub(crate) use collector::{Collector, Totals};
pub(crate) use departures::{Deliveries, Delivery, Departure};
pub(crate) use in_flight::{InFlight, Ticket};
pub(crate) use integrity::{Acknowledged, Audit, Sighting, Tail};
pub(crate) use keys::Key;
pub use keys::Keys;
pub(crate) use pacer::Share;
pub use pacer::{Pacer, Step};
pub(crate) use payload::Payloads;
pub use payload::Pool;
pub(crate) use receipts::{Clerk, Receipts};
pub use recorder::{Kind, Recorder, Slice};
pub(crate) use stamp::{Reading, RunId, STAMP_BYTES, Stamp};
pub(crate) use timeline::Timeline;
pub(crate) use trace::{Group, NO_BROKER, Place, RequestTimes, Traces, Trip};

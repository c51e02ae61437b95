//! Kafka clients written in Rust, as contestants. Each does the least that its library allows, on one thread, and
//! times nothing.

mod consume;
mod load;
mod produce;

use std::error::Error;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: rust-peer produce CLIENT LOAD_AS_JSON | consume CLIENT SERVERS TOPIC COUNT FETCH_BYTES";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["produce", client, load] => produce::run(client, &serde_json::from_str(load)?).await,
        ["consume", client, servers, topic, count, fetch_bytes] => {
            let backlog = consume::Backlog { servers, topic, count: count.parse()?, fetch_bytes: fetch_bytes.parse()? };
            consume::run(client, &backlog).await
        }
        _ => Err(USAGE.into()),
    }
}

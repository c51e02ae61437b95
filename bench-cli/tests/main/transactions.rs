//! Runs with transactions, and the faults that the checker has to find in them.

use kafka_protocol::messages::ListTransactionsRequest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::clients::committed_records;
use crate::harness::{Desk, number, warns, with_each_driver};
use crate::proxy::{Fault, broker_behind};
use crate::scenarios::built_in;
use crate::wire::Client;

const LOAD: &str = "-t t --create-topic -p 3 -s 64 --transaction-size 100 --abort-share 10% --validate";

fn figures(result: &Value, paths: &str) -> Vec<f64> {
    paths.split(' ').map(|path| number(result, path)).collect()
}

/// The id and the state of each transaction that a lone node knows.
fn listed(address: &str) -> Vec<(String, String)> {
    let all = Client::to(address).call(0, &ListTransactionsRequest::default()).transaction_states;
    all.iter().map(|one| (one.transactional_id.to_string(), one.transaction_state.to_string())).collect()
}

fn an_outside_reader_gets_exactly_what_was_committed(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster("");
    for (number, mode) in ["produce", "round-trip --producers 2 --consumers 2"].into_iter().enumerate() {
        let result = desk.measure(&format!("-b {} {LOAD} -n 4000 -m {mode}", cluster.servers));
        let clean =
            json!({ "acknowledged": 3600, "lost": 0, "duplicated": 0, "reordered": 0, "corrupt": 0, "unverified": 0 });
        let counts = json!({ "committed": 36, "aborted": 4, "unknown_outcome": 0, "aborted_messages": 400, "aborted_read": 0, "torn": 0 });
        assert_eq!([&result["integrity"], &result["transactions"]], [&clean, &counts], "{mode}");
        assert_eq!(figures(&result, "total_messages failed_messages latency/commit/count"), [3600.0, 0.0, 36.0]);
        assert_eq!(committed_records(&cluster.servers, "t").len(), 3600 * (number + 1));
    }
}

fn a_record_is_readable_only_once_its_transaction_has_ended(driver: &'static str) {
    let result = Desk::driving(driver).measure("--nodes 1 -m round-trip --transaction-time 1s --rate-limit 200 -d 3");
    // A record waits from 1 s down to nothing.
    assert!(number(&result, "latency/end_to_end/p50_us") >= 400_000.0, "{}", result["latency"]);
    assert!(number(&result, "transactions/committed") <= 4.0 && result["total_messages"] == 600);
}

fn the_checker_finds_each_planted_fault(driver: &'static str) {
    let found = "transactions/aborted_read transactions/torn integrity/lost";
    let run = |fault, words| {
        let desk = Desk::driving(driver);
        let (_broker, address) = broker_behind(&desk, fault);
        figures(&desk.start_run(&format!("-b {address} {LOAD} -n 1500")).ends_with(1).says(&[words]).result(), found)
    };
    assert_eq!(run(Fault::Reverse { commit: false }, "saw 100 messages of aborted transactions"), [100.0, 0.0, 0.0]);
    assert_eq!(run(Fault::Reverse { commit: true }, "100 lost"), [0.0, 0.0, 100.0]);
    let torn = run(Fault::Tear, "lost");
    assert!(torn[..2] == [0.0, 1.0] && (1.0..100.0).contains(&torn[2]), "{torn:?}");
}

fn a_commit_without_an_answer_is_neither_lost_nor_aborted(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, address) = broker_behind(&desk, Fault::HideEnds);
    let run = desk.start_run(&format!("-b {address} {LOAD} -n 100 --message-timeout-ms 5000"));
    let result = run.ends_with(3).says(&["100 COMMIT_UNCONFIRMED"]).result();
    let paths =
        "transactions/unknown_outcome transactions/aborted transactions/aborted_read transactions/torn integrity/lost";
    assert_eq!(figures(&result, paths), [1.0, 0.0, 0.0, 0.0, 0.0]);
    assert!(warns(&result, "transaction_open"));
    assert_eq!(committed_records(&address.to_string(), "t").len(), 100);
}

/// The native driver goes on sending, and its failures add up to the count.
#[test]
fn librdkafka_does_not_wait_for_ever_to_begin_a_transaction() {
    let desk = Desk::new();
    let (broker, address) = desk.broker("");
    let load = "--transaction-size 10 --rate-limit 100 -n 1M --message-timeout-ms 2000 --request-timeout-ms 1000";
    let run = desk.start_run(&format!("-b {address} {load}")).until_measuring();
    drop(broker);
    assert_eq!(run.ends_with(3).says(&["begin the next transaction"]).result()["complete"], false);
}

fn an_interrupt_aborts_the_open_transaction_whose_id_is_the_runs_own(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, address) = desk.broker("");
    let run = desk
        .start_run(&format!("-b {address} -t t --transaction-time 5m --rate-limit 100 -X transactional.id=billing"));
    let result = run.until_measuring().stops_on(Signal::INT, 130).result();
    assert!(
        result["transactions"]["aborted"] == 1 && result["total_messages"] == 0 && !warns(&result, "transaction_open")
    );
    let [(id, state)] = &listed(&address)[..] else { panic!("{:?}", listed(&address)) };
    assert!(id.starts_with("billing-chronik-bench-") && state.ends_with("Abort"), "{id} {state}");
    desk.measure(&format!("-b {address} -t t -n 30 --acks all"));
    assert_eq!(committed_records(&address, "t").len(), 30);
}

fn transactions_outlive_their_coordinator(driver: &'static str) {
    let result = built_in("coordinator-kill", &format!("--driver {driver}"), 0);
    assert_eq!(
        figures(&result, "transactions/aborted_read transactions/torn integrity/lost integrity/duplicated"),
        [0.0; 4]
    );
    assert!(
        number(&result, "transactions/committed") >= 10.0 && number(&result, "scenario/steps/0/outage_ms") >= 100.0
    );
}

with_each_driver!(
    an_outside_reader_gets_exactly_what_was_committed,
    a_record_is_readable_only_once_its_transaction_has_ended,
    the_checker_finds_each_planted_fault,
    a_commit_without_an_answer_is_neither_lost_nor_aborted,
    an_interrupt_aborts_the_open_transaction_whose_id_is_the_runs_own,
    transactions_outlive_their_coordinator,
);

#[test]
fn a_transactional_driver_file_runs() {
    for (class, keys, committed) in [
        ("redpanda.tx.RedpandaBenchmarkDriver", "requestsPerTransaction: 25", Some(4)),
        ("redpanda.tx.RedpandaBenchmarkDriver", "", Some(1)),
        ("kafka.KafkaBenchmarkDriver", "useTransactions: true\nbatchSize: 20", Some(5)),
        ("kafka.KafkaBenchmarkDriver", "useTransactions: false\nbatchSize: 20", None),
    ] {
        let desk = Desk::new();
        let file = format!(
            "driverClass: io.openmessaging.benchmark.driver.{class}\n{keys}\n\
             producerConfig: |\n  acks=all\nconsumerConfig: |\n  isolation.level=read_committed\n"
        );
        std::fs::write(desk.path("driver.yaml"), file).unwrap();
        let result = desk.measure("--nodes 1 --client-config driver.yaml -m round-trip -n 100");
        assert_eq!(result["transactions"]["committed"].as_u64(), committed, "{keys}");
        assert_eq!(result["workload"]["like"], "java");
        assert_eq!(result["warnings"].to_string().contains("gives no size"), keys.is_empty());
    }
}

#[test]
fn flags_that_cannot_go_together_are_refused() {
    for (flags, words) in [
        ("--abort-share 10%", "Add --transaction-size"),
        ("--transaction-size 0", "cannot be 0"),
        ("--transaction-time 8m", "from 1ms to 7m"),
        ("--transaction-size 5 --acks 1", "Give --acks all"),
        ("--transaction-size 5 -m consume", "a --mode that sends"),
        ("--transaction-size 5 --validate --group-protocol share", "cannot be checked in one"),
    ] {
        Desk::new().start(&format!("--dry-run -b 127.0.0.1:1 {flags}")).ends_with(2).says(&[words]);
    }
}

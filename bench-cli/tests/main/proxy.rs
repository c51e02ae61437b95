//! A TCP proxy in front of a real broker, which plants one fault.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use chronik_wire::batch::Batch;
use chronik_wire::frame::Header;
use chronik_wire::produce::Request;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, EndTxnRequest};
use parking_lot::Mutex;

use crate::harness::{Desk, Running, free_port};
use crate::stand_in::{acknowledgement, read_frame};
use crate::wire::{Client, abort_marker};

/// The number of the produce request, or of the fetch with records, that the fault strikes.
const VICTIM: i64 = 0;
/// The numbers of the produce requests that make a `Gap`. A producer may send its first alone.
const GAP: std::ops::Range<i64> = 1..4;
/// A correlation id whose answer is kept from the client.
const UNHEARD: [u8; 4] = [0xff; 4];
const STAMP_SIGNATURE: &[u8] = b"\xc7CB1";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// Acknowledges a request, and keeps it from the broker.
    Lose,
    /// Passes a request on twice, and one answer back.
    Double,
    /// Changes a byte of a payload on its way to a consumer.
    Corrupt,
    /// Closes the connection after passing on every so many produce requests, whose answers are then lost.
    Sever(i64),
    /// Of three produce requests in flight, the first is stored and answered with an error, and the second is
    /// refused. The broker then finds the third out of order.
    Gap,
    /// The first connection to produce leads to a leader that has no followers: each request in turn waits so many
    /// milliseconds, and has then timed out.
    TimeOut(u64),
    /// The batch at this offset reaches every consumer with a format that does not exist.
    UnknownFormat(i64),
    /// Each answer to a fetch says that the client is throttled for so many milliseconds.
    ThrottleFetches(i32),
    /// Each answer to a fetch is held this long.
    DelayFetches(Duration),
    /// The first transaction whose end is a commit, or else an abort, ends the other way.
    Reverse { commit: bool },
    /// The first transaction is aborted in partition 0, and then committed.
    Tear,
    /// Each end of a transaction is passed on, and its answer is not.
    HideEnds,
}

/// A node that clients reach only through a proxy, and the proxy's address.
pub(crate) fn broker_behind(desk: &Desk, fault: Fault) -> (Running, SocketAddr) {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), free_port());
    let front = listener.local_addr().unwrap();
    let (broker, _) =
        desk.broker(&format!("--listeners 127.0.0.1:{port} --broker-config advertised.listeners={front}"));
    start(listener, format!("127.0.0.1:{port}"), fault);
    (broker, front)
}

fn alter_fetched(frame: &mut [u8], header: Header, fault: Fault) {
    const MAGIC_AT: usize = 16;
    const FIRST_FLEXIBLE_FETCH: i16 = 12;
    match fault {
        _ if header.api != ApiKey::Fetch => {}
        Fault::ThrottleFetches(millis) => {
            let body_at = 8 + usize::from(header.version >= FIRST_FLEXIBLE_FETCH);
            frame[body_at..][..4].copy_from_slice(&millis.to_be_bytes());
        }
        Fault::DelayFetches(time) => thread::sleep(time),
        Fault::UnknownFormat(offset) => {
            let is_victim = |at: &usize| {
                Batch::read(&frame[*at..])
                    .is_ok_and(|batch| batch.header.base_offset == offset && batch.check_crc().is_ok())
            };
            if let Some(at) = (0..frame.len()).find(is_victim) {
                frame[at + MAGIC_AT] = 3;
            }
        }
        _ => {}
    }
}

/// The same request, whose answer does not reach the client.
fn unheard(request: &[u8]) -> Vec<u8> {
    [&request[..8], &UNHEARD, &request[12..]].concat()
}

fn make_gap([stored, refused, late]: [Vec<u8>; 3], client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
    use ResponseError::{NotEnoughReplicas, NotEnoughReplicasAfterAppend};
    for (frame, error) in [(&stored, NotEnoughReplicasAfterAppend), (&refused, NotEnoughReplicas)] {
        let mut body = BytesMut::from(&frame[4..]);
        let header = Header::read(&mut body).unwrap();
        let request = Request::read(body, header.version).unwrap();
        client.write_all(&acknowledgement(header, &request.topics[0], error.code(), -1))?;
    }
    server.write_all(&[unheard(&stored), late].concat())
}

/// Gives the EndTxn request that goes on to the broker. `count` is of those that the fault could have struck.
fn alter_end(mut frame: Vec<u8>, fault: Fault, count: &AtomicI64, broker: &str) -> Vec<u8> {
    const FIRST_FLEXIBLE_END: i16 = 3;
    let mut body = BytesMut::from(&frame[4..]);
    let version = Header::read(&mut body).unwrap().version;
    let request: EndTxnRequest = chronik_wire::decode(&mut body.freeze(), version).unwrap();
    let is_first = || count.fetch_add(1, Ordering::Relaxed) == VICTIM;
    match fault {
        Fault::HideEnds => return unheard(&frame),
        Fault::Reverse { commit } if commit == request.committed && is_first() => {
            let at = frame.len() - 1 - usize::from(version >= FIRST_FLEXIBLE_END);
            frame[at] ^= 1;
        }
        Fault::Tear if is_first() => {
            let abort = abort_marker(request.producer_id, request.producer_epoch);
            assert_eq!(Client::to(broker).call(1, &abort).markers[0].topics[0].partitions[0].error_code, 0);
        }
        _ => {}
    }
    frame
}

fn start(listener: TcpListener, broker: String, fault: Fault) {
    let count = Arc::new(AtomicI64::new(0));
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(&broker) else { continue };
            [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            let to_client = Arc::new(Mutex::new(client.try_clone().unwrap()));
            let (mut from_server, back, theirs, ours) =
                (server.try_clone().unwrap(), Arc::clone(&to_client), Arc::clone(&count), Arc::clone(&count));
            let (asked, requests) = mpsc::channel::<Header>();
            thread::spawn(move || {
                while let Some(mut frame) = read_frame(&mut from_server) {
                    if frame[4..8] == UNHEARD {
                        continue;
                    }
                    if let Some(header) =
                        requests.try_iter().find(|header| frame[4..8] == header.correlation_id.to_be_bytes())
                    {
                        alter_fetched(&mut frame, header, fault);
                    }
                    let stamp =
                        frame.windows(4).position(|bytes| bytes == STAMP_SIGNATURE).filter(|_| fault == Fault::Corrupt);
                    if let Some(at) = stamp.filter(|_| theirs.fetch_add(1, Ordering::Relaxed) == VICTIM) {
                        frame[at + 40] ^= 1;
                    }
                    let _ = back.lock().write_all(&frame);
                }
            });
            let broker = broker.clone();
            thread::spawn(move || {
                let (mut held, mut is_victim) = (Vec::new(), false);
                while let Some(frame) = read_frame(&mut client) {
                    let mut body = BytesMut::from(&frame[4..]);
                    let header = Header::read(&mut body).unwrap();
                    let _ = asked.send(header);
                    let is_produce = header.api == ApiKey::Produce
                        && matches!(
                            fault,
                            Fault::Lose | Fault::Double | Fault::Sever(_) | Fault::Gap | Fault::TimeOut(_)
                        );
                    let is_struck = |number| match fault {
                        Fault::Sever(every) => number % every == every - 1,
                        Fault::Gap => GAP.contains(&number),
                        _ => number == VICTIM || is_victim,
                    };
                    let _ = match (is_produce && is_struck(ours.fetch_add(1, Ordering::Relaxed))).then_some(fault) {
                        Some(Fault::Sever(_)) => {
                            client.shutdown(Shutdown::Both).and_then(|()| server.write_all(&frame))
                        }
                        Some(Fault::Lose) => {
                            let request = Request::read(body, header.version).unwrap();
                            to_client.lock().write_all(&acknowledgement(header, &request.topics[0], 0, VICTIM))
                        }
                        Some(Fault::TimeOut(millis)) => {
                            is_victim = true;
                            thread::sleep(Duration::from_millis(millis));
                            let (request, error) =
                                (Request::read(body, header.version).unwrap(), ResponseError::RequestTimedOut);
                            to_client.lock().write_all(&acknowledgement(header, &request.topics[0], error.code(), -1))
                        }
                        Some(Fault::Gap) => {
                            held.push(frame);
                            let all = held.clone().try_into();
                            all.map_or(Ok(()), |all| make_gap(all, &mut to_client.lock(), &mut server))
                        }
                        Some(_) => server.write_all(&[unheard(&frame), frame].concat()),
                        None if header.api == ApiKey::EndTxn => {
                            server.write_all(&alter_end(frame, fault, &ours, &broker))
                        }
                        None => server.write_all(&frame),
                    };
                }
                let _ = server.shutdown(Shutdown::Write);
            });
        }
    });
}

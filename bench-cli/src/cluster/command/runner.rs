//! The process that runs the user's node command. It notes each fault, and undoes those that are left when its
//! stdin closes. That happens however the benchmark ends, so there is only this one way of undoing.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::cluster::{NodeAction, NotDone};
use crate::console;
use crate::failure::{Failure, Outcome};

const NO_SUCH_ACTION: i32 = 64;
const TIMEOUT: Duration = Duration::from_secs(300);
const POLL_PERIOD: Duration = Duration::from_millis(2);
const SHOWN_LINES: usize = 10;

/// A node's id and host.
type Target = (i32, String);

/// A line of stdin. It is answered by a `Result<(), NotDone>`, and the end of stdin by what could not be undone.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) action: NodeAction,
    pub(super) nodes: Vec<Target>,
}

/// The actions that would undo the faults so far.
#[derive(Debug, Default)]
struct Owed(BTreeSet<(NodeAction, Target)>);

impl Owed {
    /// A fault that failed may have been done in part.
    fn note(&mut self, action: NodeAction, node: &Target, outcome: &Result<(), NotDone>) {
        match (action.undo(), outcome) {
            (_, Err(NotDone::Unsupported(_))) | (None, Err(_)) => {}
            (None, Ok(())) => drop(self.0.remove(&(action, node.clone()))),
            (Some(undo), _) => {
                if undo == NodeAction::Start && outcome.is_ok() {
                    self.0.remove(&(NodeAction::Resume, node.clone()));
                }
                self.0.insert((undo, node.clone()));
            }
        }
    }
}

/// Gives the exit code, if there is one, and the output.
fn run_to_end(command: &mut Command) -> io::Result<(Option<i32>, String)> {
    // Not a pipe, which a node that the program starts would hold open.
    let mut output = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
    let (mut child, began) = (command.spawn()?, Instant::now());
    while child.try_wait()?.is_none() {
        if began.elapsed() > TIMEOUT {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            return Err(io::Error::other("it did not end within 5 minutes"));
        }
        thread::sleep(POLL_PERIOD);
    }
    let (code, mut bytes) = (child.wait()?.code(), Vec::new());
    if code != Some(0) {
        output.rewind().and_then(|()| output.read_to_end(&mut bytes))?;
    }
    Ok((code, String::from_utf8_lossy(&bytes).into_owned()))
}

/// The program's output goes to the terminal if it fails, and never into a result.
fn run(program: &Path, action: NodeAction, (id, host): &Target) -> Result<(), NotDone> {
    let line = format!("{} {} {id} {host}", program.display(), action.name());
    console::say(format_args!("Running {line}"));
    let ended = run_to_end(Command::new(program).args([action.name(), &id.to_string(), host]));
    match ended.map_err(|error| format!("`{line}` failed: {error}"))? {
        (Some(0), _) => Ok(()),
        (Some(NO_SUCH_ACTION), _) => Err(NotDone::Unsupported(format!("the node command has no `{}`", action.name()))),
        (code, output) => {
            let lines: Vec<_> = output.lines().collect();
            lines[lines.len().saturating_sub(SHOWN_LINES)..]
                .iter()
                .for_each(|line| console::say(format_args!("  {line}")));
            let how = code.map_or("was ended by a signal".to_owned(), |code| format!("exited with {code}"));
            Err(NotDone::Failed(format!("`{line}` {how}")))
        }
    }
}

/// For all of the nodes at once.
fn run_for_each(program: &Path, Request { action, nodes }: &Request) -> Vec<Result<(), NotDone>> {
    thread::scope(|scope| {
        let spawn = |node| thread::Builder::new().spawn_scoped(scope, move || run(program, *action, node));
        let threads: Vec<_> = nodes.iter().map(spawn).collect();
        let lost = || NotDone::Failed("no thread could run the node command".to_owned());
        threads.into_iter().map(|thread| thread.map_err(|_| lost())?.join().map_err(|_| lost())?).collect()
    })
}

/// An action that only some of the nodes have is a failure.
fn together(outcomes: Vec<Result<(), NotDone>>) -> Result<(), NotDone> {
    let is_unsupported = outcomes.iter().all(|outcome| matches!(outcome, Err(NotDone::Unsupported(_))));
    outcomes.into_iter().collect::<Result<(), _>>().map_err(|not_done| match not_done {
        NotDone::Unsupported(why) if !is_unsupported => NotDone::Failed(format!("{why} for some of the nodes")),
        other => other,
    })
}

fn undo(program: &Path, owed: &Owed) -> Vec<String> {
    let mut left = Vec::new();
    for action in [NodeAction::Resume, NodeAction::Heal, NodeAction::Start] {
        let nodes = owed.0.iter().filter(|(undo, _)| *undo == action).map(|(_, node)| node.clone()).collect();
        let request = Request { action, nodes };
        for ((id, host), outcome) in request.nodes.iter().zip(run_for_each(program, &request)) {
            if let Err(NotDone::Failed(why) | NotDone::Unsupported(why)) = outcome {
                let problem = format!("could not {} node {id} on {host}: {why}", action.name());
                console::say(format_args!("error: {problem}\n  The fault is still in place. Undo it by hand."));
                left.push(problem);
            }
        }
    }
    left
}

fn answer(value: &impl Serialize) {
    let _ = console::print(&(serde_json::to_string(value).expect("it has no map") + "\n"));
}

pub(crate) fn serve(program: &Path) -> Outcome {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::default()).map_err(|error| {
            Failure::could_not_run(format!("cannot catch signals: {error}"), "Raise `ulimit -n` and `-u`.")
        })?;
    }
    let mut owed = Owed::default();
    for request in io::stdin().lock().lines().map_while(|line| serde_json::from_str::<Request>(&line.ok()?).ok()) {
        let outcomes = run_for_each(program, &request);
        request.nodes.iter().zip(&outcomes).for_each(|(node, outcome)| owed.note(request.action, node, outcome));
        answer(&together(outcomes));
    }
    answer(&undo(program, &owed));
    Ok(())
}

#[cfg(test)]
mod tests {
    use NodeAction::*;

    use super::*;

    #[test]
    fn a_fault_is_owed_until_it_is_known_to_be_undone_or_not_done() {
        let (done, failed, lacking) =
            (Ok(()), Err(NotDone::Failed(String::new())), Err(NotDone::Unsupported(String::new())));
        let cases: [(&[_], &[_]); 7] = [
            (&[(Pause, &done)], &[Resume]),
            (&[(Pause, &done), (Resume, &done)], &[]),
            (&[(Pause, &done), (Resume, &lacking)], &[Resume]),
            (&[(Cut, &failed)], &[Heal]),
            (&[(Cut, &lacking)], &[]),
            (&[(Cut, &done), (Pause, &done), (Kill, &done)], &[Heal, Start]),
            (&[(Pause, &done), (Stop, &failed), (Start, &failed)], &[Resume, Start]),
        ];
        for (history, expected) in cases {
            let mut owed = Owed::default();
            history.iter().for_each(|(action, outcome)| owed.note(*action, &(1, String::new()), outcome));
            assert_eq!(Vec::from_iter(owed.0.into_iter().map(|(undo, _)| undo)), expected, "{history:?}");
        }
    }
}

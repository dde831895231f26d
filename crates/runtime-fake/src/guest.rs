//! A guest that notes each command and answers as it is told to, honestly or not.

use std::time::Duration;

use sandbox_domain::runtime::instance::State;
use sandbox_protocol::{
    Channel, Ending, Failure, FailureKind, Finished, Link, LinkError, Packet, Reply, Request,
    VERSION, Welcome,
};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::sleep;

use crate::Fake;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Conduct {
    #[default]
    Honest,
    /// Writes what is no frame.
    Garbage,
    /// Neither reads nor writes.
    Mute,
    /// Answers greetings and heartbeats, and nothing else.
    Stalls,
    /// Answers a request with output that never ends.
    Floods,
    /// Answers a request with messages of no known kind that never end.
    Babbles,
}

pub async fn end_unless_owned(fake: Fake, id: String) {
    sleep(Duration::from_secs(30)).await;
    let mut world = fake.world();
    if world.find(&id).is_some_and(|found| found.links.iter().all(|link| link.failure().is_some()))
    {
        world.halt(&id, false);
    }
}

pub fn serve(
    fake: Fake,
    id: String,
    boot: u64,
    conduct: Conduct,
    mut stream: DuplexStream,
) -> Option<Link> {
    if matches!(conduct, Conduct::Garbage | Conduct::Mute) {
        tokio::spawn(async move {
            while conduct == Conduct::Garbage && stream.write_all(&[0x87; 4096]).await.is_ok() {}
            sleep(Duration::from_secs(3600)).await;
        });
        return None;
    }
    let (link, mut incoming) = Link::server(stream);
    tokio::spawn(async move {
        while let Some(channel) = incoming.recv().await {
            tokio::spawn(answer(fake.clone(), id.clone(), boot, conduct, channel));
        }
        let mut world = fake.world();
        if world.find(&id).is_some_and(|found| found.private) {
            world.halt(&id, false);
        }
    });
    Some(link)
}

async fn answer(
    fake: Fake,
    id: String,
    boot: u64,
    conduct: Conduct,
    channel: Channel,
) -> Result<(), LinkError> {
    let Channel { sender, mut receiver } = channel;
    let mut request = receiver.message().await?;
    if let Request::UnlessFrozen { request: inner } = request {
        sender.message(&Reply::Admitted).await?;
        request = *inner;
    }
    while fake.world().find(&id).is_some_and(|found| found.instance.state == State::Paused) {
        tokio::select! {
            () = sleep(Duration::from_millis(100)) => {}
            () = sender.interrupted() => return Ok(()),
        }
    }
    let exec = match (request, conduct) {
        (Request::Hello { .. }, _) => {
            return sender
                .message(&Reply::Welcome(Welcome {
                    frozen: false,
                    version: VERSION,
                    boot: boot.to_string(),
                    has_shell: true,
                    features: Vec::new(),
                    repairs: 0,
                    limits: Default::default(),
                    ends_at: None,
                }))
                .await;
        }
        (_, Conduct::Stalls) => loop {
            receiver.next().await?;
        },
        (_, Conduct::Floods | Conduct::Babbles) => loop {
            sender
                .packet(&if conduct == Conduct::Floods {
                    Packet::Data(vec![0; 64 << 10])
                } else {
                    Packet::Control(br#"{"reply": "novel"}"#.into())
                })
                .await?;
            sleep(Duration::from_millis(10)).await;
        },
        (Request::Exec(exec), _) if exec.mode == sandbox_protocol::Mode::Foreground => exec,
        _ => {
            return sender
                .message(&Reply::Failed(Failure::new(
                    FailureKind::Unsupported,
                    "the fake runtime takes only commands",
                )))
                .await;
        }
    };
    let script = receiver.exactly(exec.script_len as usize).await?;
    let script = String::from_utf8_lossy(&script).into_owned();
    let responder = {
        let mut world = fake.world();
        world.commands.push(script.clone());
        if std::mem::take(&mut world.lose_next) {
            world.halt(&id, false);
        }
        world.responder.clone()
    };
    let (code, stdout) = responder.map_or((0, Vec::new()), |responder| responder(&script));
    // A command takes a moment, in which anything may happen to its sandbox.
    sleep(Duration::from_millis(2)).await;
    sender.data(&stdout).await?;
    sender
        .message(&Reply::Finished(Finished {
            ending: Ending::Exited(code),
            duration_ms: 0,
            cwd: exec.workdir.unwrap_or(exec.cwd),
            findings: Vec::new(),
        }))
        .await
}

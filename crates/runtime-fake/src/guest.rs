//! A guest that notes each command and answers as the test has set, honestly or not.

use std::path::PathBuf;
use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::runtime::instance::State;
use sandbox_protocol::{
    Channel, Ending, Failure, FailureKind, FileAction, Finished, Link, LinkError, Packet, Reply,
    Request, Survey, VERSION, Welcome,
};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::sleep;

use crate::world::{Fake, GuestBehaviour, unavailable};

pub const ONLY_COMMANDS: &str = "the fake runtime takes only commands";
/// The path by which the fake's ports ask its guest where the workspace is. No user can name it.
const WORKSPACE_QUERY: &str = "\0workspace";

/// A guest that blocking code can ask.
pub type Guest = dyn sandbox_protocol::blocking::BlockingGuest;

/// The host's directory that is the workspace of this guest's sandbox. It fails if that no longer runs.
pub fn workspace_of(guest: &Guest) -> Result<PathBuf> {
    let request = Request::File {
        user: None,
        cwd: String::new(),
        path: WORKSPACE_QUERY.into(),
        action: FileAction::Stat,
        privileged: false,
    };
    let path = guest.begin(request).and_then(std::io::read_to_string);
    path.map(PathBuf::from).map_err(|error| unavailable(error.to_string()))
}

/// Stops a private sandbox that nobody has connected to, as a real guest does.
pub async fn end_unless_owned(fake: Fake, id: String) {
    sleep(Duration::from_secs(30)).await;
    let mut world = fake.world();
    if let Some(container) = world.find(&id)
        && container.links.iter().all(|link| link.failure().is_some())
    {
        world.halt(&id, false);
    }
}

/// Serves one stream as the guest of the sandbox `id`. Gives the link, unless this guest speaks no protocol.
pub fn serve(
    fake: Fake,
    id: String,
    boot: u64,
    behaviour: GuestBehaviour,
    mut stream: DuplexStream,
) -> Option<Link> {
    if matches!(behaviour, GuestBehaviour::Garbage | GuestBehaviour::Mute) {
        tokio::spawn(async move {
            while behaviour == GuestBehaviour::Garbage
                && stream.write_all(&[0x87; 4096]).await.is_ok()
            {}
            sleep(Duration::from_secs(3600)).await;
        });
        return None;
    }
    let (link, mut incoming) = Link::server(stream);
    tokio::spawn(async move {
        while let Some(channel) = incoming.recv().await {
            tokio::spawn(answer(fake.clone(), id.clone(), boot, behaviour, channel));
        }
        let mut world = fake.world();
        if world.find(&id).is_some_and(|container| container.private) {
            world.halt(&id, false);
        }
    });
    Some(link)
}

async fn answer(
    fake: Fake,
    id: String,
    boot: u64,
    behaviour: GuestBehaviour,
    channel: Channel,
) -> Result<(), LinkError> {
    let Channel { sender, mut receiver } = channel;
    let mut request = receiver.message().await?;
    if let Request::UnlessFrozen { request: inner } = request {
        sender.message(&Reply::Admitted).await?;
        request = *inner;
    }
    while fake.world().find(&id).is_some_and(|container| container.instance.state == State::Paused)
    {
        tokio::select! {
            () = sleep(Duration::from_millis(100)) => {}
            () = sender.interrupted() => return Ok(()),
        }
    }
    let reply = match (request, behaviour) {
        (Request::Hello { .. }, _) => Reply::Welcome(Welcome {
            is_leased: false,
            frozen: false,
            version: VERSION,
            boot: boot.to_string(),
            has_shell: true,
            features: Vec::new(),
            repairs: 0,
            limits: Default::default(),
            ends_at: None,
        }),
        (_, GuestBehaviour::Stalls) => loop {
            receiver.next().await?;
        },
        (_, GuestBehaviour::Floods | GuestBehaviour::SendsUnknownMessages) => loop {
            let packet = match behaviour {
                GuestBehaviour::Floods => Packet::Data(vec![0; 64 << 10]),
                _ => Packet::Control(br#"{"reply": "novel"}"#.into()),
            };
            sender.packet(&packet).await?;
            sleep(Duration::from_millis(10)).await;
        },
        (Request::Freeze { .. } | Request::Checkpoint { .. }, _) => {
            sender.message(&Reply::Done).await?;
            return receiver.next().await.map(drop);
        }
        (Request::Survey { .. }, _) => Reply::Survey(Survey { busy: false, files: Vec::new() }),
        (Request::File { path, .. }, _) if path == WORKSPACE_QUERY => {
            let workspace = fake.world().find(&id).map(|container| container.workspace.clone());
            sender.data(workspace.unwrap_or_default().as_os_str().as_encoded_bytes()).await?;
            Reply::Done
        }
        (Request::Exec(exec), _) if exec.mode == sandbox_protocol::Mode::Foreground => {
            let script = receiver.exactly(exec.script_len as usize).await?;
            let (code, stdout) = run(&fake, &id, &String::from_utf8_lossy(&script));
            // A command takes a moment, in which anything may happen to its sandbox.
            sleep(Duration::from_millis(2)).await;
            sender.data(&stdout).await?;
            Reply::Finished(Finished {
                git_fingerprints: Vec::new(),
                ending: Ending::Exited(code),
                duration_ms: 0,
                cwd: exec.workdir.unwrap_or(exec.cwd),
                findings: Vec::new(),
            })
        }
        _ => Reply::Failed(Failure::new(FailureKind::Unsupported, ONLY_COMMANDS)),
    };
    sender.message(&reply).await
}

/// Notes a script, and gives the responder's exit code and stdout for it.
fn run(fake: &Fake, id: &str, script: &str) -> (u8, Vec<u8>) {
    let mut world = fake.world();
    world.commands.push(script.into());
    if std::mem::take(&mut world.lose_next) {
        world.halt(id, false);
    }
    let responder = world.responder.clone();
    // The responder may call the fake.
    drop(world);
    responder.map_or((0, Vec::new()), |responder| responder(script))
}

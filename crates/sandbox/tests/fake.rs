//! The public API over the fake runtime, as a user's own tests would use it.
#![cfg(feature = "fake")]

use sandbox::{ErrorKind, Fake, NoticeKind, Settings};

#[tokio::test]
async fn a_program_can_be_tested_against_scripted_answers_and_faults() -> sandbox::Result<()> {
    let fake = Fake::new();
    fake.respond(|script| (3, script.to_uppercase().into()));
    let settings = Settings::new().image("any").fake(&fake);
    let sandbox = settings.open().await?;
    let output = sandbox.exec("one").await?;
    assert_eq!((output.exit_code(), output.stdout()), (3, &b"ONE"[..]));

    fake.lose_next_command();
    assert_eq!(sandbox.exec("two").await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(sandbox.exec("three").await?.notices()[0].kind(), NoticeKind::Restarted);
    assert_eq!(fake.commands(), ["one", "two", "three"]);
    assert_eq!(
        settings.clone().set("memory", "1g").open().await.unwrap_err().kind(),
        ErrorKind::Drift
    );
    fake.set_unavailable(true);
    assert_eq!(settings.manager()?.list().await.unwrap_err().kind(), ErrorKind::EngineUnavailable);
    Ok(())
}

#[test]
fn handles_and_their_futures_can_move_between_threads() {
    fn sendable<T: Send + 'static>(value: T) -> usize {
        size_of_val(&value)
    }
    let work = async {
        let sandbox = Settings::new().open().await?;
        sandbox.files().put("a", "b").await?;
        sandbox.job_log("1", true, tokio::io::sink()).await?;
        sandbox.exec("true").await?;
        Settings::new().manager()?.reap(Default::default()).await;
        sandbox.close_and_remove().await
    };
    assert!(sendable(work) < 64 << 10, "a future this large would strain a thread's stack");
}

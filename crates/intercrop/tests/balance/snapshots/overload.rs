//! Snapshots while data waits in queues, and a request never ends.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::thread;

use intercrop_linux::require_root;
use nix::sys::socket::{setsockopt, sockopt};

use super::rig::Rig;
use super::tally::{count_of, is_wrong};
use crate::site::VIP4;
use crate::support::eventually;

/// Far more than the link carries in a test's time.
const LONG_REQUEST_BYTES: u32 = 200_000_000;

/// Ends the upload, however the test does.
struct Upload(TcpStream);

impl Drop for Upload {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

#[test]
fn snapshots_complete_behind_a_full_link_and_in_the_middle_of_a_long_request() {
    require_root!();
    let rig = Rig::new("");
    rig.site.router.sh("tc qdisc add dev b1 root tbf rate 10mbit burst 4kb limit 1mb");
    let (members, _load) = (rig.members(), rig.load());
    let upload = Upload(rig.site.client.netns.run(|| TcpStream::connect((VIP4, 80))).unwrap().unwrap());
    // The queue then stands at tens of milliseconds, and drops nothing.
    setsockopt(&upload.0, sockopt::SndBuf, &32_768).unwrap();
    let mut sender = upload.0.try_clone().unwrap();
    let sender = thread::spawn(move || {
        sender.write_all(&LONG_REQUEST_BYTES.to_be_bytes())?;
        (1..LONG_REQUEST_BYTES / 10_000).try_for_each(|_| sender.write_all(&[0; 10_000]))
    });
    let await_backlog = || {
        let queue = || rig.site.router.sh("tc -s qdisc show dev b1");
        eventually("data waits for the link", queue, |queue| !queue.contains("backlog 0b"));
    };
    await_backlog();

    let (watch, before) = (rig.watch(""), members[1].count());
    watch.accepts(20, await_backlog);
    let seen = watch.until("a cut with later requests", await_backlog, |snapshot| {
        snapshot.is_accepted() && count_of(snapshot, "b") > before + 2
    });
    assert!(!seen.iter().any(is_wrong));
    assert!(!sender.is_finished(), "the long request has ended");
}

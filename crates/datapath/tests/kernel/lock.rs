use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;
use std::time::Duration;

use intercrop_datapath::NamespaceLock;
use intercrop_linux::{Netns, require_root};
use nix::unistd::{Uid, setfsuid};

#[test]
fn lock_has_one_holder_in_each_namespace() {
    require_root!();
    let acquire =
        |netns: &Netns, millis| netns.run(|| NamespaceLock::acquire(Duration::from_millis(millis))).unwrap();
    let [netns, other] = [(); 2].map(|()| Netns::create_anonymous().unwrap());
    let held = acquire(&netns, 0).unwrap();
    assert_eq!(acquire(&netns, 10).unwrap_err().errno(), Some(libc::EADDRINUSE));
    assert!(acquire(&other, 0).is_ok());
    thread::scope(|scope| {
        let waiter = scope.spawn(|| acquire(&netns, 10_000));
        drop(held);
        assert!(waiter.join().unwrap().is_ok());
    });
}

#[test]
fn another_user_who_takes_its_name_holds_nobody_up() {
    require_root!();
    let squat = || {
        // Of this thread alone.
        setfsuid(Uid::from_raw(65534));
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("intercrop/setup").unwrap());
        setfsuid(Uid::from_raw(0));
        socket.unwrap()
    };
    let netns = Netns::create_anonymous().unwrap();
    let _squatter = netns.run(squat).unwrap();
    assert!(netns.run(|| NamespaceLock::acquire(Duration::ZERO)).unwrap().is_ok());
}

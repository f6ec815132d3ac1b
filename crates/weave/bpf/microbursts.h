/* Watches a port's ingress hook for microbursts. */
#pragma once

#include "tally.h"

#define NEXT_HEADER_FRAGMENT 44

/* As read_key, but an IPv6 fragment has its datagram's protocol. The flow tables' keys must stay as the peer's are. */
static __always_inline int read_culprit(struct __sk_buff *skb, const struct port *port, struct flow_key *key)
{
	if (!read_key(skb, port, key))
		return 0;
	if (key->family == 6 && key->protocol == NEXT_HEADER_FRAGMENT)
		bpf_skb_load_bytes(skb, network_offset(port) + sizeof(struct ipv6hdr), &key->protocol, 1);
	return 1;
}

/* For a user packet; or, with no `packets`, for an IDLE frame, which ends a run that no packet has followed. */
static __noinline void watch_arrival(struct __sk_buff *skb, const struct weave *weave, struct port *port, u64 packets)
{
	u32 slot = port->settings.slot;
	struct burst_watch *watch = bpf_map_lookup_elem(&weave_watches, &slot);
	u64 own_bytes = packets ? MAX(skb->wire_len, skb->len) : 0, bytes = own_bytes;
	struct flow_key key = {};

	if (!watch || !(packets | READ_ONCE(watch->last_ns)))
		return;
	if (__sync_val_compare_and_swap(&watch->lock, 0, 1)) {
		__sync_fetch_and_add(&watch->unseen_bytes, bytes);
		__sync_fetch_and_add(&watch->unseen_packets, packets);
		return;
	}
	if (READ_ONCE(watch->unseen_packets)) {
		packets += __sync_lock_test_and_set(&watch->unseen_packets, 0);
		bytes += __sync_lock_test_and_set(&watch->unseen_bytes, 0);
	}

	u64 now_ns = bpf_ktime_get_ns();
	/* An IDLE frame may have overtaken one long transmission. */
	u64 busy_ns = packets ? burst_sending_ns(bytes, packets, port->settings.bytes_per_ms) : port->peer.burst_ns;

	watch->burst.slot = slot;
	if (burst_run_has_ended(watch, now_ns, busy_ns, port->settings.tick_ns) &&
	    burst_close(watch, &port->bursts, weave->settings.shortest_burst_ns) &&
	    bpf_ringbuf_output(&weave_bursts, &watch->burst, sizeof(watch->burst), 0))
		port->bursts.unreported++;
	if (packets)
		burst_extend(watch, now_ns, busy_ns, bytes, packets);
	if (own_bytes && read_culprit(skb, port, &key))
		burst_blame(&watch->burst, &key, flow_fingerprint(weave->settings.stamp_offset, &key), own_bytes);
	__sync_lock_test_and_set(&watch->lock, 0);
}

static __always_inline void watch_for_bursts(struct __sk_buff *skb, const struct weave *weave, struct port *port, int is_user)
{
	if (weave->settings.shortest_burst_ns && port->settings.rate_is_known)
		watch_arrival(skb, weave, port, is_user ? segments_of(skb, port) : 0);
}

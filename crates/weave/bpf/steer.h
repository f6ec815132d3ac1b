/* Load-aware routing at a port's egress hook, and the daemon's way to ask about a flow. */
#pragma once

#include "logic/inquiry.h"
#include "reroute.h"
#include "tally.h"

static struct steering_tables *platform_steering_tables(struct round *round __attribute__((unused)))
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&weave_steering, &zero);
}

static __noinline u32 platform_route(struct parcel *parcel, const struct flow **described)
{
	struct __sk_buff *skb = parcel->platform;
	u32 zero = 0;
	struct tallies *own = bpf_map_lookup_elem(&weave_tallies, &zero);

	if (!own)
		return NO_GROUP;

	struct flow *flow = &own->routed;

	*flow = (struct flow){ .mark = skb->mark, .input_ifindex = parcel->input_ifindex };
	*described = flow;
	/* Under tcx we follow an interface into another namespace, where its index may be another port's. */
	if (device_of(skb) != parcel->port->signals.device || !read_flow(skb, network_offset(parcel->port), flow))
		return NO_GROUP;
	return is_bound(skb, parcel->port) ? ROUTED_BY_POLICY : group_of(flow->ipv6, flow->destination);
}

static __always_inline u32 read_hop_limit(struct __sk_buff *skb, const struct port *port, u32 ipv6)
{
	const void *end = (void *)(long)skb->data_end;
	const struct iphdr *v4 = (void *)(long)skb->data + ETH_HLEN;
	const struct ipv6hdr *v6 = (const void *)v4;
	u8 hop_limit = 0;

	if (likely(!port->settings.headerless && (const void *)(v4 + 1) <= end))
		return ipv6 ? v6->hop_limit : v4->ttl;
	bpf_skb_load_bytes(skb, network_offset(port) + (ipv6 ? __builtin_offsetof(struct ipv6hdr, hop_limit) : __builtin_offsetof(struct iphdr, ttl)),
			   &hop_limit, 1);
	return hop_limit;
}

static __noinline long leave_for_load(const struct parcel *parcel, u32 chosen, u32 hop_limit)
{
	return leave_by(parcel->platform, parcel->port, &parcel->weave->hops[bounded(chosen, MAX_HOPS)],
			(struct heading){ parcel->key.destination, parcel->key.family == 6, hop_limit });
}

static __noinline long steer_flowlet(struct __sk_buff *skb, struct weave *weave, struct port *port, u32 hop_limit)
{
	struct parcel parcel = {
		.input_ifindex = input_of(skb),
		.weave = weave,
		.tables = platform_steering_tables(0),
		.port = port,
		.platform = skb,
	};

	/* A VLAN's packets were routed to the VLAN device, not to this port. */
	if (!parcel.tables || skb->vlan_present || !read_key(skb, port, &parcel.key))
		return CHAIN_NEXT;
	parcel.circumstances = mix(mix(hop_limit | is_bound(skb, port) << 8, parcel.input_ifindex << 9), skb->mark) ^
			       port->signals.device >> 8;

	u32 chosen = flowlets_steer(&parcel);

	return chosen == NO_HOP ? CHAIN_NEXT : leave_for_load(&parcel, chosen, hop_limit);
}

/* Sends the packet by another next hop, or returns CHAIN_NEXT. */
static __always_inline long steer(struct __sk_buff *skb, struct weave *weave, struct port *port)
{
	if (!port->settings.steers || skb->tc_index == OWN_FRAME || skb->tc_index == OWN_DATAGRAM)
		return CHAIN_NEXT;

	u32 hop_limit = read_hop_limit(skb, port, skb->protocol == be16(ETH_P_IPV6));

	return skb->tc_index == moved_tag(skb->ifindex, hop_limit) ? CHAIN_NEXT : steer_flowlet(skb, weave, port, hop_limit);
}

/* Run by the daemon, once it has written its question. */
SEC("tc")
int ic_inquiry(struct __sk_buff *skb __attribute__((unused)))
{
	struct weave *weave = weave_get();
	struct steering_tables *tables = platform_steering_tables(0);

	if (!weave || !tables)
		return -1;
	inquiry_answer(weave, tables);
	return 0;
}

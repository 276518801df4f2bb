//go:build ignore

// The egress filter of one cgroup. The connect programs judge TCP; the packet
// program stops every other protocol, because ping sockets have no send hook.
// Each program comes in a quiet form and in one that reports what it denies.

#include <stdbool.h>

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define DENY 0
#define ALLOW 1
#define SOCK_STREAM 1
// The third word of an IPv4-mapped address, ::ffff:a.b.c.d.
#define MAPPED bpf_htonl(0xffff)

// Address and port are in network byte order.
struct endpoint {
	__u8 address[4];
	__u8 port[2];
	__u16 protocol;
} __attribute__((aligned(4)));

// An IPv4 address is in its mapped form. The port is in host byte order.
struct denial {
	__u8 address[16];
	__u8 process[16];
	__u32 pid;
	__u16 port;
	__u8 protocol;
	bool send;
};

// The loader sizes this map for the run.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_RDONLY_PROG);
	__type(key, struct endpoint);
	__type(value, __u8);
} allowed SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	// About 1,300 denials, and a whole number of pages of any size.
	__uint(max_entries, 64 << 10);
	__type(value, struct denial);
} denials SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} lost SEC(".maps");

struct address {
	__u32 word[4];
};

static __always_inline struct address address4(struct bpf_sock_addr *ctx)
{
	return (struct address){{0, 0, MAPPED, ctx->user_ip4}};
}

static __always_inline struct address address6(struct bpf_sock_addr *ctx)
{
	return (struct address){{ctx->user_ip6[0], ctx->user_ip6[1], ctx->user_ip6[2], ctx->user_ip6[3]}};
}

// report never waits: a full buffer costs the record, not the verdict.
static __always_inline void report(struct denial *denial)
{
	if (bpf_ringbuf_output(&denials, denial, sizeof(*denial), 0) == 0)
		return;
	__u32 first = 0;
	__u64 *count = bpf_map_lookup_elem(&lost, &first);
	if (count)
		__sync_fetch_and_add(count, 1);
}

static __always_inline int deny_call(struct bpf_sock_addr *ctx, struct address to, bool send)
{
	struct denial denial = {
		.port = bpf_ntohs(ctx->user_port),
		.protocol = ctx->protocol,
		.send = send,
	};
	__builtin_memcpy(denial.address, &to, sizeof(to));
	denial.pid = bpf_get_current_pid_tgid() >> 32;
	bpf_get_current_comm(denial.process, sizeof(denial.process));
	report(&denial);
	return DENY;
}

// The context holds the kernel's copy of the address, which the caller cannot
// change after this check. Only TCP keys are ever in the map.
static __always_inline bool listed(struct bpf_sock_addr *ctx, struct address to)
{
	if (to.word[0] || to.word[1] || to.word[2] != MAPPED)
		return false;
	struct endpoint key = {.protocol = ctx->protocol};
	__u16 port = ctx->user_port;
	__builtin_memcpy(key.address, &to.word[3], sizeof(key.address));
	__builtin_memcpy(key.port, &port, sizeof(key.port));
	return ctx->type == SOCK_STREAM && bpf_map_lookup_elem(&allowed, &key);
}

// The socket is judged, not the packet, so extension headers and tunnels change
// nothing. A TCP socket either passed a connect program or was accepted.
static __always_inline int judge_packet(struct __sk_buff *skb, bool logged)
{
	struct bpf_sock *sk = skb->sk;
	if (!sk || !(sk = bpf_sk_fullsock(sk)))
		return DENY;
	if (sk->protocol == IPPROTO_TCP && sk->type == SOCK_STREAM)
		return ALLOW;
	if (!logged)
		return DENY;

	// Linux 6.1 does not tell a packet program which process sends.
	struct denial denial = {.protocol = sk->protocol, .send = true};
	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		denial.address[10] = denial.address[11] = 0xff;
		bpf_skb_load_bytes(skb, offsetof(struct iphdr, daddr), &denial.address[12], 4);
	} else {
		bpf_skb_load_bytes(skb, offsetof(struct ipv6hdr, daddr), denial.address, 16);
	}
	report(&denial);
	return DENY;
}

SEC("cgroup/connect4")
int connect4(struct bpf_sock_addr *ctx)
{
	return listed(ctx, address4(ctx)) ? ALLOW : DENY;
}

SEC("cgroup/connect6")
int connect6(struct bpf_sock_addr *ctx)
{
	return listed(ctx, address6(ctx)) ? ALLOW : DENY;
}

SEC("cgroup_skb/egress")
int packet(struct __sk_buff *skb)
{
	return judge_packet(skb, false);
}

SEC("cgroup/connect4")
int connect4_logged(struct bpf_sock_addr *ctx)
{
	struct address to = address4(ctx);
	return listed(ctx, to) ? ALLOW : deny_call(ctx, to, false);
}

SEC("cgroup/connect6")
int connect6_logged(struct bpf_sock_addr *ctx)
{
	struct address to = address6(ctx);
	return listed(ctx, to) ? ALLOW : deny_call(ctx, to, false);
}

SEC("cgroup_skb/egress")
int packet_logged(struct __sk_buff *skb)
{
	return judge_packet(skb, true);
}

// The packet program would stop these datagrams too, but could not name their sender.
SEC("cgroup/sendmsg4")
int send4_logged(struct bpf_sock_addr *ctx)
{
	return deny_call(ctx, address4(ctx), true);
}

SEC("cgroup/sendmsg6")
int send6_logged(struct bpf_sock_addr *ctx)
{
	return deny_call(ctx, address6(ctx), true);
}

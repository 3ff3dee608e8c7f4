/* The twin of flows.py. Maximum flows are by pushing and relabelling, first in, first out. */
#pragma once
#include "simd.h"

typedef struct { int32_t to, back; double room; } Arc; /* a severed edge's room is negated */
typedef struct { int32_t first, height; double excess; } Node;
typedef struct {
    Node *nodes; /* one more than there are devices */
    Arc *arcs;
    int32_t *queue;
    double tiny; /* a smaller excess is rounding error */
    idx patience; /* the visits to arcs that are left */
} Net;
enum { STUCK = INT32_MAX };

#define EACH_ARC(arc, net, u)                            \
    for (Arc *arc = (net)->arcs + (net)->nodes[u].first, \
             *last = (net)->arcs + (net)->nodes[(u) + 1].first; arc < last; arc++)

/* Sets each height to the distance from a deficit, and counts the devices that can reach one. */
static idx relabel_all(const Net *net, const int32_t *set, idx size) {
    Node *nodes = net->nodes;
    idx found = 0;
    for (idx k = 0; k < size; k++) {
        int lacking = nodes[set[k]].excess < -net->tiny;
        nodes[set[k]].height = lacking ? 0 : STUCK;
        net->queue[found] = set[k], found += lacking;
    }
    for (idx k = 0; k < found; k++) {
        int32_t u = net->queue[k], above = nodes[u].height + 1;
        EACH_ARC(arc, net, u) {
            int reached = (nodes[arc->to].height == STUCK) & (net->arcs[arc->back].room > 0);
            nodes[arc->to].height = reached ? above : nodes[arc->to].height;
            net->queue[found] = arc->to, found += reached;
        }
    }
    return found;
}

/* Pushes excess toward deficits until none can move. Returns as `relabel_all` does. */
static idx drain(Net *net, const int32_t *set, idx size) {
    Node *nodes = net->nodes;
    int32_t *queue = net->queue;
    for (;;) {
        idx reaching = relabel_all(net, set, size), head = 0, tail = 0;
        for (idx k = 0; k < size; k++) {
            const Node *node = nodes + (queue[tail] = set[k]);
            tail += (node->excess > net->tiny) & (node->height != STUCK);
        }
        net->patience -= size;
        if (!tail || net->patience < 0) return reaching;
        /* Heights fall behind the true distances, so after some relabelling they are computed anew. */
        for (idx budget = reaching / 2; head != tail && budget >= 0 && net->patience >= 0;) {
            int32_t u = queue[head], height = nodes[u].height, lowest = STUCK;
            head = head == size ? 0 : head + 1;
            net->patience -= nodes[u + 1].first - nodes[u].first;
            double excess = nodes[u].excess;
            EACH_ARC(arc, net, u) {
                Node *next = nodes + arc->to;
                if (arc->room > 0 && next->height < height) {
                    double amount = excess < arc->room ? excess : arc->room;
                    if (next->excess <= net->tiny && next->excess + amount > net->tiny)
                        queue[tail] = arc->to, tail = tail == size ? 0 : tail + 1;
                    arc->room -= amount, net->arcs[arc->back].room += amount;
                    next->excess += amount, excess -= amount;
                    if (excess <= 0) break;
                } else if (arc->room > 0 && next->height < lowest) lowest = next->height;
            }
            nodes[u].excess = excess;
            if (excess <= net->tiny) continue;
            nodes[u].height = lowest < size ? lowest + 1 : STUCK, budget--;
            if (lowest < size) queue[tail] = u, tail = tail == size ? 0 : tail + 1;
        }
    }
}

/* Severs the edges from stuck devices to the others, and reorders `set` so that each connected
   piece is a run. `lengths` gets each run's length at its start. */
static void split(const Net *net, int32_t *set, idx size, int32_t *lengths) {
    Node *nodes = net->nodes;
    for (idx k = 0; k < size; k++)
        if (nodes[set[k]].height == STUCK)
            EACH_ARC(arc, net, set[k]) {
                Arc *back = net->arcs + arc->back;
                if (nodes[arc->to].height != STUCK) back->room = -fabs(back->room);
            }
    idx placed = 0;
    for (idx k = 0; k < size; k++) {
        if (nodes[set[k]].height < 0) continue;
        idx start = placed;
        nodes[net->queue[placed++] = set[k]].height = -1;
        for (idx i = start; i < placed; i++)
            EACH_ARC(arc, net, net->queue[i])
                if (nodes[arc->to].height >= 0 && arc->room + net->arcs[arc->back].room > 0)
                    nodes[net->queue[placed++] = arc->to].height = -1;
        lengths[start] = placed - start;
    }
    memcpy(set, net->queue, sizeof *set * size);
}

/* `forward` gets each edge's arc from its first end. The nodes enter as zeros. */
static void connect_arcs(const Net *net, idx count, idx edges, const idx *ends,
                         const double *capacity, int32_t *forward) {
    Node *nodes = net->nodes;
    for (idx k = 0; k < 2 * edges; k++) nodes[ends[k]].first++;
    for (idx u = 0; u < count; u++) nodes[u + 1].first += nodes[u].first;
    for (idx e = edges - 1; e >= 0; e--) {
        idx u = ends[2 * e], v = ends[2 * e + 1];
        int32_t out = forward[e] = --nodes[u].first, in = --nodes[v].first;
        net->arcs[out] = (Arc){v, in, capacity[e]}, net->arcs[in] = (Arc){u, out, capacity[e]};
    }
}

/* Tries one level for a whole piece. If its excess then cannot be drained, the stuck devices lie
   above that level and the others below, and each side is solved alone.

   `level` enters as zeros, and `room` holds 4·count + 6·edges + 4 of them. Returns 0 on giving up. */
static int total_variation(idx count, idx edges, const idx *ends, const double *capacity,
                           const double *mass, const double *target, double tiny, idx patience,
                           double *level, double *flow, double *room) {
    Node *nodes = (Node *)room;
    Arc *arcs = (Arc *)(nodes + count + 1);
    int32_t *set = (int32_t *)(arcs + 2 * edges), *lengths = set + count, *forward = lengths + count;
    Net net = {nodes, arcs, forward + edges, tiny, patience};
    connect_arcs(&net, count, edges, ends, capacity, forward);
    for (idx u = 0; u < count; u++) set[u] = u, nodes[u].excess = mass[u] * target[u];
    split(&net, set, count, lengths);
    for (idx start = 0; start < count;) {
        int32_t *piece = set + start;
        idx size = lengths[start];
        double excess = 0, total = 0;
        for (idx k = 0; k < size; k++) excess += nodes[piece[k]].excess, total += mass[piece[k]];
        for (idx k = 0; k < size; k++) {
            level[piece[k]] += excess / total;
            nodes[piece[k]].excess -= excess / total * mass[piece[k]];
        }
        idx reaching = drain(&net, piece, size);
        if (net.patience < 0) return 0;
        if (0 < reaching && reaching < size) split(&net, piece, size, lengths + start);
        else start += size;
    }
    for (idx e = 0; e < edges; e++) {
        const Arc *out = arcs + forward[e];
        flow[e] = (fabs(arcs[out->back].room) - fabs(out->room)) / 2;
    }
    return 1;
}

#include "engine/scheduler/queue.h"

#include "base/memory.h"

static void link_party(ls_party *p, bool to_front) {
    ls_party *parent = p->parent;
    p->previous = to_front ? NULL : parent->last;
    p->next = to_front ? parent->first : NULL;
    *(p->previous ? &p->previous->next : &parent->first) = p;
    *(p->next ? &p->next->previous : &parent->last) = p;
}

static void unlink_party(const ls_party *p) {
    *(p->previous ? &p->previous->next : &p->parent->first) = p->next;
    *(p->next ? &p->next->previous : &p->parent->last) = p->previous;
}

static ls_party *find_or_add(ls_party *parent, size_t id, bool shared) {
    ls_party *p = shared ? parent->last : NULL;
    while (p && p->id != id) p = p->previous;
    if (p || !(p = ls_calloc(1, sizeof *p))) return p;
    *p = (ls_party){.parent = parent, .id = id};
    link_party(p, false);
    return p;
}

static void prune(ls_party *p) {
    for (ls_party *parent; p->parent && !p->first; p = parent) {
        parent = p->parent;
        unlink_party(p);
        ls_free(p);
    }
}

bool ls_queue_add(ls_party *root, ls_party *request, size_t client, size_t group) {
    ls_party *owner = find_or_add(root, client, true);
    if (!owner) return false;
    request->parent = find_or_add(owner, group, group != 0);
    if (!request->parent) {
        prune(owner);
        return false;
    }
    link_party(request, false);
    for (ls_party *p = request; p; p = p->parent) p->waiting++;
    return true;
}

void ls_queue_remove(ls_party *request) {
    ls_party *group = request->parent, *parties[] = {group, group->parent, group->parent->parent};
    for (size_t i = 0; i < LS_COUNT(parties); i++) {
        parties[i]->running -= request->running;
        parties[i]->waiting -= request->waiting;
    }
    unlink_party(request);
    prune(group);
}

void ls_queue_move(ls_party *request, bool running, bool to_front) {
    for (ls_party *p = request; p; p = p->parent) {
        ++*(running ? &p->running : &p->waiting);
        --*(running ? &p->waiting : &p->running);
        if (!p->parent) break;
        unlink_party(p);
        link_party(p, to_front);
    }
}

/* Each child that is passed over has a request running, so the time does not grow with the queue. */
ls_party *ls_queue_next(ls_party *root) {
    ls_party *best = root->waiting ? root : NULL;
    while (best && best->first) {
        ls_party *child = best->first;
        for (best = NULL; child && (!best || best->running); child = child->next)
            if (child->waiting && (!best || child->running < best->running)) best = child;
    }
    return best;
}

ls_party *ls_queue_after(ls_party *p) {
    if (!p->first) {
        while (p && !p->next) p = p->parent;
        p = p ? p->next : NULL;
    }
    while (p && p->first) p = p->first;
    return p;
}

void ls_queue_rivals(const ls_party **a, const ls_party **b) {
    while ((*a)->parent != (*b)->parent) {
        *a = (*a)->parent;
        *b = (*b)->parent;
    }
}

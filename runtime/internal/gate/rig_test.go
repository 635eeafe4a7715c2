package gate

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/internal/spec"
	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A rig is a Table on a Store whose replies the test gives.
type rig struct {
	*Table
	t   *testing.T
	ops chan sent
}

type sent struct {
	*store.Op
	at time.Time
}

func (r *rig) Send(ops []*store.Op) {
	for _, op := range ops {
		r.ops <- sent{op, time.Now()}
	}
}

func withRig(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ops: make(chan sent, 1000)}
		r.Table = NewTable(store.NewProcess(store.Config{Logger: slog.New(slog.DiscardHandler)}), func(*Table) store.Store { return r })
		test(r)
	})
}

// next returns the next op, which must have the given verb.
func (r *rig) next(verb store.Verb) sent {
	r.t.Helper()
	op := <-r.ops
	if op.Verb != verb {
		r.t.Fatalf("got verb %d, want %d", op.Verb, verb)
	}
	return op
}

func (r *rig) reply(op sent, result store.Result) {
	result.Sent = op.at
	r.Deliver([]store.Reply{{Op: op.Op, Result: result}})
}

// answer replies to the next op.
func (r *rig) answer(verb store.Verb, status store.Status) {
	r.t.Helper()
	r.reply(r.next(verb), store.Result{Status: status, Retry: store.Poll})
}

func (r *rig) expectSilence() {
	r.t.Helper()
	if synctest.Wait(); len(r.ops) > 0 {
		r.t.Fatalf("an op with verb %d was sent", (<-r.ops).Verb)
	}
}

// A user is a Holder with one ticket.
type user struct {
	Waiter
	rig         *rig
	ticket      []*Ticket
	interrupted chan Reason
}

func (u *user) Interrupt(why Reason) {
	u.rig.Census("") // which would hang under the mutex
	u.interrupted <- why
}

func (*user) Method() string { return "test" }

func (r *rig) user(key string, terms spec.Options) *user {
	u := &user{rig: r, ticket: []*Ticket{{Key: key, Terms: terms}}, interrupted: make(chan Reason, 10)}
	u.Init(r.Table, u, spec.DefaultWait)
	return u
}

// ask has a new user ask for the key "k".
func (r *rig) ask(manner store.Manner) *user {
	u := r.user("k", spec.Default())
	u.Ask(u.ticket, manner, 0)
	return u
}

// hold returns a user who has started under the key "k".
func (r *rig) hold() *user {
	u := r.ask(store.Queue)
	r.answer(store.Acquire, store.OK)
	u.start()
	return u
}

func (u *user) start() {
	u.rig.t.Helper()
	if u.expect(None); !u.ticket[0].Granted() || !u.Start(u.ticket) {
		u.rig.t.Fatal("the ticket did not start")
	}
}

func (u *user) expect(want Reason) {
	u.rig.t.Helper()
	if got := u.Await(nil, nil); got.Why() != want {
		u.rig.t.Fatalf("got %+v, want reason %d", got, want)
	}
}

// giveUp ends the user's wait, as its caller's context would.
func (u *user) giveUp() {
	done := make(chan struct{})
	close(done)
	u.Await(done, nil)
}

func (u *user) waits() bool { return u.rig.Waits(u.ticket[0]) }

package quorum

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockgen/lockgen/runtime/internal/store"
)

// A rig is a quorum of three servers that answer when the test says so.
type rig struct {
	store.Listener
	quorum   store.Store
	servers  [3]server
	claim    store.Claim
	verdicts chan store.Result
}

type server struct {
	listener store.Listener
	inFlight []*store.Op
}

func (s *server) Send(ops []*store.Op) { s.inFlight = append(s.inFlight, ops...) }

func (r *rig) Deliver(replies []store.Reply) {
	for _, reply := range replies {
		r.verdicts <- reply.Result
	}
}

func newRig(majority bool, terms store.Terms) *rig {
	r := &rig{claim: store.NewProcess(store.Config{}).Claim("k", terms, store.Queue), verdicts: make(chan store.Result, 10)}
	r.quorum = New(3, majority, r, func(i int, listener store.Listener) store.Store {
		r.servers[i].listener = listener
		return &r.servers[i]
	})
	return r
}

func (r *rig) send(verb store.Verb) { r.quorum.Send([]*store.Op{{Verb: verb, Claim: &r.claim}}) }

var statuses = map[rune]store.Status{'y': store.OK, 'b': store.Busy, 'n': store.NotYours, 'f': store.Failed, 'd': store.NotALock}

// answer has each server answer its oldest op as its letter says, or stay silent for a
// dot. Server i's fencing token is i+1.
func (r *rig) answer(votes string) {
	for i, vote := range votes {
		if s := &r.servers[i]; vote != '.' {
			reply := store.Reply{Op: s.inFlight[0], Status: statuses[vote], Token: int64(i + 1)}
			if s.inFlight = s.inFlight[1:]; vote == 'f' {
				reply.Err = errors.New("down")
			}
			s.listener.Deliver([]store.Reply{reply})
		}
	}
}

func TestVerdicts(t *testing.T) {
	// Each case is the votes, and the verdict if all must grant and if a majority must.
	for verb, cases := range map[store.Verb]string{
		store.Acquire: "yyy:yy yy.:.y yyf:fy ybb:bb bb.:.b yb.:.b bf.:f. ff.:ff d..:dd",
		store.Renew:   "y..:y. yy.:yy nn.:.n nnn:nn nny:yn ynf:yf fff:ff",
		store.Release: "yyy:yy yy.:.y ynn:yn nnn:nn yff:ff",
	} {
		for c := range strings.FieldsSeq(cases) {
			votes, wants, _ := strings.Cut(c, ":")
			for i, want := range wants {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(i == 1, store.Terms{})
					if verb != store.Acquire {
						r.send(store.Acquire)
						r.answer("yyy")
						<-r.verdicts
					}
					r.send(verb)
					r.answer(votes)
					time.Sleep(time.Second) // for a ballot that closes without the silent
					if n := len(r.verdicts); n > 1 || (n == 0) != (want == '.') || n == 1 && (<-r.verdicts).Status != statuses[want] {
						t.Errorf("verb %d, votes %s, majority %v: want %c", verb, votes, i == 1, want)
					}
				})
			}
		}
	}
}

func TestAReleaseNeverOvertakesItsAcquire(t *testing.T) {
	r := newRig(true, store.Terms{})
	r.send(store.Acquire)
	r.answer("yy.")
	r.send(store.Release)
	slow := &r.servers[2]
	if len(slow.inFlight) != 1 {
		t.Fatalf("the slow server has %d ops", len(slow.inFlight))
	}
	if r.answer("..y"); len(slow.inFlight) != 1 || slow.inFlight[0].Verb != store.Release {
		t.Fatal("the release did not follow")
	}
}

func TestEachAttemptHasAnOwnerOfItsOwn(t *testing.T) {
	r, owners := newRig(false, store.Terms{}), map[string]bool{}
	for range 3 {
		r.send(store.Acquire)
		owners[r.servers[0].inFlight[0].Claim.Owner()] = true
		r.answer("bbb")
	}
	if len(owners) != 3 {
		t.Fatal(owners)
	}
}

func TestATokenCountsOnceItIsRecorded(t *testing.T) {
	for votes, want := range map[string]store.Status{"yyy": store.OK, "yyf": store.Failed} {
		r := newRig(false, store.Terms{Fence: true})
		r.send(store.Acquire)
		if r.answer("yyy"); len(r.verdicts) > 0 || r.servers[0].inFlight[0].Token != 3 {
			t.Fatal("the largest token is not being recorded")
		}
		r.answer(votes)
		if got := <-r.verdicts; got.Status != want || want == store.OK && got.Token != 3 {
			t.Errorf("%s: got %+v", votes, got)
		}
	}
}

package main

import (
	"encoding/json"
	"io"

	"github.com/lockgen/lockgen/runtime/lockadmin"
)

// What -json prints. Text that may hold any bytes is escaped: JSON would mangle
// invalid UTF-8, and pass some control characters on.
type (
	lockJSON struct {
		Key     string         `json:"key"`
		Kind    lockadmin.Kind `json:"kind"`
		LeftMS  int64          `json:"left_ms"`
		Holders []holderJSON   `json:"holders"`
		Waiters []waiterJSON   `json:"waiters"`
	}
	showJSON struct {
		lockJSON
		Namesakes []lockJSON `json:"namesakes,omitempty"`
	}
	partyJSON struct {
		Owner  string         `json:"owner"`
		Client string         `json:"client"`
		Host   string         `json:"host,omitempty"`
		PID    int64          `json:"pid,omitempty"`
		Mode   lockadmin.Kind `json:"mode"`
	}
	holderJSON struct {
		partyJSON
		Count   int        `json:"count"`
		LeftMS  int64      `json:"left_ms"`
		MinHold bool       `json:"minhold"`
		Calls   []callJSON `json:"calls,omitempty"`
		Silent  bool       `json:"silent,omitempty"`
	}
	callJSON struct {
		Method string `json:"method"`
		HeldMS int64  `json:"held_ms"`
	}
	waiterJSON struct {
		partyJSON
		WaitedMS int64 `json:"waited_ms"`
	}
	releaseJSON struct {
		Released int      `json:"released"`
		Untold   int      `json:"untold"`
		Lock     lockJSON `json:"lock"`
	}
)

// printJSON prints one line.
func printJSON[T any](w io.Writer, v T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// each converts a list. The result is never nil, which JSON would print as null.
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, v := range list {
		converted[i] = convert(v)
	}
	return converted
}

func newLockJSON(l lockadmin.Lock) lockJSON {
	return lockJSON{escapeKey(l.Key, ""), l.Kind, l.Left.Milliseconds(), each(l.Holders, newHolderJSON), each(l.Waiters, newWaiterJSON)}
}

func newPartyJSON(p lockadmin.Party) partyJSON {
	p.Owner = safe(p.Owner)
	return partyJSON(p)
}

func newHolderJSON(h lockadmin.Holder) holderJSON {
	calls := each(h.Calls, func(c lockadmin.Call) callJSON { return callJSON{safe(c.Method), c.Held.Milliseconds()} })
	return holderJSON{newPartyJSON(h.Party), h.Count, h.Left.Milliseconds(), h.MinHold, calls, h.Silent}
}

func newWaiterJSON(w lockadmin.Waiter) waiterJSON {
	return waiterJSON{newPartyJSON(w.Party), w.Waited.Milliseconds()}
}

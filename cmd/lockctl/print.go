package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/lockgen/lockgen/runtime/lockadmin"
)

// table lines up rows whose cells are parted by tabs.
func table(rows []string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, row)
	}
	_ = w.Flush() // a Builder takes everything
	return b.String()
}

func who(p lockadmin.Party) string {
	if p.Client == "lockgen" {
		return fmt.Sprintf("%s pid %d", p.Host, p.PID)
	}
	return strings.TrimSpace(p.Client + " " + safe(p.Owner))
}

func holderText(h lockadmin.Holder) string {
	switch {
	case h.MinHold:
		return who(h.Party) + " (minhold)"
	case h.Count > 1:
		return fmt.Sprintf("%s (%d holds)", who(h.Party), h.Count)
	}
	return who(h.Party)
}

func listText(locks []lockadmin.Lock) string {
	rows := []string{"KEY\tKIND\tHOLDER\tLEASE\tWAITING"}
	for _, lock := range locks {
		live := slices.DeleteFunc(slices.Clone(lock.Holders), func(h lockadmin.Holder) bool { return h.Left == 0 })
		holder := "expired"
		if len(live) > 0 {
			holder = holderText(live[0])
		}
		if len(live) > 1 {
			holder += fmt.Sprintf(" and %d more", len(live)-1)
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%d", keyText(lock.Key), lock.Kind, holder, duration(lock.Left), len(lock.Waiters)))
	}
	return table(rows)
}

// callsText returns the METHOD and HELD cells of each of a holder's rows.
func callsText(h lockadmin.Holder) []string {
	switch {
	case h.Silent:
		return []string{"(no answer)\t-"}
	case h.Client != "lockgen":
		return []string{"-\t-"}
	case len(h.Calls) == 0:
		return []string{"(has returned)\t-"}
	}
	return each(h.Calls, func(c lockadmin.Call) string { return cmp.Or(safe(c.Method), "-") + "\t" + duration(c.Held) })
}

func holdersText(holders []lockadmin.Holder) string {
	rows, note := []string{"HOLDER\tMODE\tLEASE\tMETHOD\tHELD"}, ""
	for _, h := range holders {
		left := duration(h.Left)
		if h.Left == 0 {
			left = "expired"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", holderText(h), h.Mode, left, strings.Join(callsText(h), "\n\t\t\t")))
		if h.Silent {
			note = "\nNo answer: the holder is dead, frozen or an older lockgen, or pub/sub is refused.\n"
		}
	}
	return table(rows) + note
}

// showText takes a lock whose holders have been asked.
func showText(lock lockadmin.Lock) string {
	text := keyText(lock.Key) + ": "
	switch {
	case lock.Kind == lockadmin.Free:
		text += "free\n"
	case lock.Kind == lockadmin.Done:
		text += "done by " + who(lock.Holders[0].Party) + "; calls with once get ErrAlreadyDone for " + duration(lock.Left) + " more\n"
	case lock.Left < 0:
		text += "not a lock; it never expires, so calls for it get ErrInvalidKey\n"
	case lock.Invalid:
		text += "not a lock; it holds data, so calls for it get ErrInvalidKey\n"
	case lock.Kind == lockadmin.Other:
		text += "not a lock of lockgen or Redisson; calls for it wait until it goes, within " + duration(lock.Left) + "\n"
	default:
		text += fmt.Sprintf("%s lock, %d waiting\n\n%s", lock.Kind, len(lock.Waiters), holdersText(lock.Holders))
	}
	if len(lock.Waiters) > 0 {
		rows := []string{"WAITER\tMODE\tWAITED"}
		for _, w := range lock.Waiters {
			rows = append(rows, who(w.Party)+"\t"+string(w.Mode)+"\t"+duration(w.Waited))
		}
		text += "\n" + table(rows)
	}
	return text
}

// doctorText takes findings that are escaped already.
func doctorText(findings []lockadmin.Finding) string {
	var b strings.Builder
	var master string
	for _, f := range findings {
		if f.Master != master {
			master = f.Master
			fmt.Fprintln(&b, "master", master)
		}
		level := string(f.Level)
		if f.Level == lockadmin.Danger {
			level = strings.ToUpper(level)
		}
		const row = "%-10s %-12s %s\n"
		fmt.Fprintf(&b, row, level, f.Check, f.Detail)
		if f.Remedy != "" {
			fmt.Fprintf(&b, row, "", "", f.Remedy)
		}
	}
	return b.String()
}

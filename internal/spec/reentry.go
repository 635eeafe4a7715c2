package spec

// Lacks returns why a hold with the options o cannot stand in for a nested call
// on the same key, or "" if it can. The runtime asks before a call re-enters, and
// the generator before it accepts a call that goes round a wrapper.
func (o *Options) Lacks(nested *Options) string {
	switch {
	case o.NoReentry || nested.NoReentry:
		return "it is not reentrant"
	case o.Mode == Read && nested.Mode != Read:
		return "it is held only for reading"
	case nested.Fence && !o.Fence:
		return "it is held without a fencing token"
	case nested.MinHold > o.MinHold:
		return "it is held with a shorter minhold"
	case nested.Once > o.Once:
		return "it is held without once, or with a shorter one"
	case nested.MaxHold > 0 && (o.MaxHold == 0 || o.MaxHold > nested.MaxHold):
		return "it is held with no maxhold, or a longer one"
	}
	return ""
}

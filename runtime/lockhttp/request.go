package lockhttp

import (
	"context"
	"net/http"
	"reflect"
)

// Lend returns a copy of r that has the locked context ctx. Generated code calls it.
//
// restore takes the request that the method ended with, copies the method's changes to r,
// and returns r, which keeps its own context. The caller would otherwise lose the path
// values that the method set, and a form that it parsed from the consumed body.
func Lend(ctx context.Context, r *http.Request) (lent *http.Request, restore func(*http.Request) *http.Request) {
	lent = r.WithContext(ctx)
	original := *lent
	return lent, func(last *http.Request) *http.Request {
		if last != nil {
			copyChangedFields(r, &original, last)
		}
		return r
	}
}

// copyChangedFields copies to target each field that differs between before and after,
// except the context. It writes no other field, since other goroutines may be reading target.
//
// Unexported fields are included. They hold the path values, which net/http has no method to
// enumerate, and assigning the whole struct would race with those readers.
func copyChangedFields(target, before, after *http.Request) {
	beforeFields := reflect.ValueOf(before).Elem()
	afterFields := reflect.ValueOf(after).Elem()
	for i := range afterFields.NumField() {
		field := afterFields.Field(i)
		isContext := field.Type() == reflect.TypeFor[context.Context]()
		if isContext || isShallowEqual(beforeFields.Field(i), field) {
			continue
		}
		getSettableField(target, i).Set(getSettableField(after, i))
	}
}

// getSettableField returns the field of r at index, as a value that can be read and set even
// if the field is unexported.
func getSettableField(r *http.Request, index int) reflect.Value {
	field := reflect.ValueOf(r).Elem().Field(index)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// isShallowEqual reports whether a and b, two values of one field, are equal. It compares
// maps, functions and slices by identity.
func isShallowEqual(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Map, reflect.Func:
		return a.Pointer() == b.Pointer()
	case reflect.Slice:
		return a.Pointer() == b.Pointer() && a.Len() == b.Len()
	}
	return a.Comparable() && a.Equal(b)
}

// Package recipes holds, with example/services, the code of the manual, so
// that it is generated, compiled and tested. The SQL is PostgreSQL's.
package recipes

//go:generate go tool lockgen

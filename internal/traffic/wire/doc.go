// Package wire knows the protocols that clients speak: how to read a request,
// follow a stream, write a continuation and write an error. It does no I/O of
// its own and reads no clock.
//
// Bodies and events are scanned for the few fields needed and edited in place,
// never decoded and encoded again, so what muster does not know survives byte
// for byte.
package wire

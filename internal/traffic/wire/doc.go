// Package wire knows the protocols that clients speak: how to read a request,
// follow a stream, write a continuation and write an error. It does no I/O of
// its own and reads no clock.
//
// What a client has been sent is a transcript, which alone decides how an answer
// goes on. A protocol follows its events into one, and is the dialect in which the
// next engine is asked. Endpoints gives each path its protocol.
//
// Bodies and events are scanned for the few fields needed and edited in place,
// never decoded and encoded again, so what muster does not know survives byte
// for byte.
package wire

% What a test asks of an execution: the values that it computes, and the sizes of its relations.
% None of this is part of the memory model.

% A test may name the writes that a read is to take its value from.
:- reads_from(W,R), may_read(_,R), not may_read(W,R).

% A read's value is guessed and then checked, so that a value can justify itself, as the model allows.
{ with_values }.
{ value(loaded(R),V) : may_load(R,V) } = 1 :- read(R), with_values.
:- with_values, reads_from(W,R), value(stored(W),V), not value(loaded(R),V).
:- with_values, reads_from(initial,R), location(R,L), initially(L,V), not value(loaded(R),V).

value(N,V) :- constant(N,V).
value(N,X) :- computes(N,copy,A,_), value(A,X).
value(N,X+Y) :- computes(N,add,A,B), value(A,X), value(B,Y).
value(N,X-Y) :- computes(N,sub,A,B), value(A,X), value(B,Y).
value(N,X*Y) :- computes(N,mul,A,B), value(A,X), value(B,Y).
value(N,X&Y) :- computes(N,and,A,B), value(A,X), value(B,Y).
value(N,X?Y) :- computes(N,or,A,B), value(A,X), value(B,Y).
value(N,X^Y) :- computes(N,xor,A,B), value(A,X), value(B,Y).

founded(N) :- constant(N,_).
founded(N) :- computes(N,_,A,B), founded(A), founded(B).
founded(loaded(R)) :- reads_from(initial,R).
founded(loaded(R)) :- reads_from(W,R), founded(stored(W)).
thin_air :- read(R), not founded(loaded(R)).

racy :- race(_,_).
race_free :- not racy.
released(A,B) :- release(A), release_sequence(A,B).

% One answer for each outcome and each set of races that it comes with.
#project value(loaded(R),V) : may_load(R,V).
#project race/2.

#show value/2.
#show race/2.
#show edge/3.
#show location_ordered/3.
#show synchronizes_with/2.

% The values that an execution computes, under either model. `dataflow.py` gives the nodes.

% A read's value is guessed and then checked, so it is for the model to say whether a value may
% justify itself.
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

racy :- race(_,_).
race_free :- not racy.

% One answer for each outcome and each set of races that it comes with.
listed(X,Y) :- race(X,Y), not values_only.
#project value(N,V) : observed(N), value(N,V).
#project listed/2.

#show.
#show value(N,V) : value(N,V), observed(N).
#show value(loaded(R),V) : value(loaded(R),V).
#show race/2.
#show synchronizes_with/2.
